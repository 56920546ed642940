"""Writes the protobuf code into the checkout, or into the folder named as the argument."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def generate(out: Path) -> None:
    protos = ROOT / "protos"
    plugins = Path(sys.executable).parent

    def protoc(pattern: str, *options: str) -> None:
        files = sorted(str(path) for path in protos.glob(pattern))
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", *options, *files], check=True
        )

    protoc("**/*.proto", f"--python_out={out}", f"--pyi_out={out}")
    protoc(
        "edgebroker/**/*.proto",
        f"--grpc_python_out={out}",
        f"--plugin=protoc-gen-mypy_grpc={plugins / 'protoc-gen-mypy_grpc'}",
        f"--mypy_grpc_out=quiet:{out}",
    )


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT)
