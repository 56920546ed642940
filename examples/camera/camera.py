"""A camera at a gate: it hands every frame to the fleet, and says how far away each kind of work may run."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from vision import encode, pack

from edgebroker import Client, Result
from edgebroker.errors import EdgebrokerError
from edgebroker.limits import MAX_PAYLOAD_BYTES

FRAMES_PER_CLIP = 10


def drawn_frames() -> Iterator[bytes]:
    """A noisy yard. A cloud comes at frame 5, and someone crosses in frames 12 to 17."""
    random = np.random.default_rng(0)
    for number in range(30):
        scene = Image.new("RGB", (640, 480), "lightsteelblue")
        draw = ImageDraw.Draw(scene)
        draw.rectangle((0, 260, 640, 480), "darkseagreen")
        if 12 <= number <= 17:
            left = 40 + 100 * (number - 12)
            draw.ellipse((left + 5, 200, left + 45, 240), "saddlebrown")
            draw.rounded_rectangle((left, 240, left + 50, 380), 12, "navy")
        pixels = np.asarray(scene) + random.normal(-35 if number >= 5 else 0, 6, (480, 640, 1))
        yield encode(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def watch(client: Client, frames: Iterator[bytes], out: Path) -> None:
    sites: dict[str, Counter[str]] = {"critical": Counter(), "moderate": Counter(), "tolerant": Counter()}

    def value_of(job: Result) -> bytes:
        if not job.ok:
            sys.exit(f"error: job {job.id} {job.state}: {job.message}; see `edgebroker logs {job.id}`")
        sites[job.tolerance][job.site] += 1
        return job.value

    files, clip = {}, []
    for number, (previous, frame) in enumerate(pairwise(frames), start=1):
        # The gate waits for this answer, so it should run near the camera, and at once.
        motion = client.submit(
            task="find-motion",
            payload=pack([previous, frame]),
            tolerance="critical",
            deadline="50ms",
            cores=0.5,
        )
        if box := json.loads(value_of(motion.result())):
            print(f"frame {number}: motion in {box}")
            # A person reads the alert some seconds later.
            files[f"alert-{number}.jpg"] = client.submit(
                task="snapshot", payload=pack([frame]), tolerance="moderate", deadline="1s", cores=0.5
            )
        clip.append(frame)
        if len(clip) == FRAMES_PER_CLIP or sum(map(len, clip)) > MAX_PAYLOAD_BYTES // 2:
            # Nobody waits for the archive, so it may go wherever it is out of the way.
            files[f"clip-{number}.gif"] = client.submit(
                task="timelapse", payload=pack(clip), tolerance="tolerant", deadline="5s", cores=1
            )
            clip = []

    for name, handle in files.items():
        (out / name).write_bytes(value_of(handle.result()))
    for tolerance, counts in sites.items():
        print(
            f"{tolerance}:", ", ".join(f"{count} at {site}" for site, count in counts.most_common()) or "none"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "frames", nargs="*", type=Path, help="JPEG files of one size. Default: a drawn scene."
    )
    parser.add_argument("--config", help="A device's credential file.")
    parser.add_argument("--out", type=Path, default=Path("pictures"), help="For alerts and clips.")
    flags = parser.parse_args()
    try:
        flags.out.mkdir(parents=True, exist_ok=True)
        with Client(flags.config) as client:
            watch(client, map(Path.read_bytes, flags.frames) if flags.frames else drawn_frames(), flags.out)
    except (EdgebrokerError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
