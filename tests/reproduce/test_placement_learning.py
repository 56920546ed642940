"""The hand-written gradients and optimiser, against torch's over whole, padded observations."""

import itertools

import numpy as np
import pytest
import torch

from agent_runtime.padded import ACTIONS, FIRST_JOB, HOSTS, JOBS
from trainer.reproduce.placement import networks, ppo
from trainer.reproduce.placement.episodes import Episodes
from trainer.reproduce.placement.layers import RELU, TANH, Parameter
from trainer.reproduce.placement.setups import CONTENDED, FLEETS, PAPER


def played(network, rng):
    """A batch of steps with queues of many lengths, as if an older policy had taken them."""
    episodes, steps = Episodes(FLEETS["C"], ppo.BATCH), np.zeros(ppo.BATCH, ppo.STEP)
    for number in range(ppo.BATCH):
        episodes.start(number, CONTENDED.draw("C", rng))
    for _ in range(6):
        observations = episodes.observations.copy()
        ppo.act(network, episodes, steps, rng)
    steps["advantage"] = rng.normal(0.3, 1, ppo.BATCH)
    steps["log_probability"] += rng.normal(0, 0.2, ppo.BATCH)
    return observations, steps


def in_torch(network, whole, observations):
    def tensor(parameter):
        start = (parameter.value.ctypes.data - network.parameters.value.ctypes.data) // 4
        return whole[start : start + parameter.value.size].view(parameter.value.shape)

    def dense(values, *layers):
        for layer in layers:
            values = values @ tensor(layer.weight) + tensor(layer.bias)
            values = {TANH: torch.tanh, RELU: torch.relu}.get(layer.activation, torch.clone)(values)
        return values

    def embedded(embedding, rows):
        vectors = [
            torch.nn.functional.embedding(rows[..., embedding.first_field + field].long(), table, 0)
            for field, table in enumerate(tensor(embedding.tables))
        ]
        return torch.cat(vectors, -1).flatten(1)

    raw = torch.tensor(observations)
    features = raw * torch.tensor(networks.SCALE)
    if isinstance(network, networks.Extended):
        hosts = embedded(network.host_embedding, raw[:, :FIRST_JOB].reshape(-1, HOSTS, 3))
        jobs = embedded(network.job_embedding, raw[:, FIRST_JOB:].reshape(-1, JOBS, 4))
        first, kept = network.categorical1, torch.tensor(network.kept)
        hidden = (
            hosts @ tensor(network.host_weight) + jobs @ tensor(first.weight) + tensor(first.bias)
        ).relu()
        continuous = dense(features[:, networks.CONTINUOUS], network.continuous1)
        joint = torch.cat(
            [dense(hidden * kept[0], network.categorical2), dense(continuous * kept[1], network.continuous2)],
            1,
        )
        features = joint + dense(joint, network.adaptation)
    return dense(features, *network.actor).view(-1, JOBS, ACTIONS), dense(features, *network.critic)[:, 0]


@pytest.mark.parametrize("agent", networks.AGENTS)
def test_gradients_are_those_of_autograd(agent):
    rng = np.random.default_rng(0)
    network = networks.AGENTS[agent](rng)
    observations, steps = played(network, rng)
    assert steps["shown"].min() < steps["shown"].max() < JOBS
    network.back(*ppo.loss_gradients(*network(observations, steps["shown"].max(), rng), steps))

    whole = torch.tensor(network.parameters.value, requires_grad=True)
    logits, values = in_torch(network, whole, observations)
    old = {name: torch.tensor(steps[name].copy()) for name in ppo.STEP.names}
    each = torch.distributions.Categorical(logits=logits).log_prob(old["action"])
    ratio = ((each * (torch.arange(JOBS) < old["shown"][:, None])).sum(1) - old["log_probability"]).exp()
    advantage = (old["advantage"] - old["advantage"].mean()) / old["advantage"].std()
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    (0.5 * ((values - old["value"] - old["advantage"]) ** 2).mean() - gain).backward()

    assert 0 < ((ratio - 1).abs() > 0.2).sum() < ppo.BATCH
    np.testing.assert_allclose(network.parameters.gradient, whole.grad, rtol=1e-3, atol=2e-6)


def test_adam_and_the_clip_of_the_norm_are_those_of_torch():
    rng = np.random.default_rng(0)
    ours = Parameter(rng.normal(0, 0.01, 100))
    theirs = torch.tensor(ours.value, requires_grad=True)
    adam, reference = ppo.Adam(ours), torch.optim.Adam([theirs], 3e-4, eps=1e-5)
    for size in (1, 0.001, 10, 0, 1e-5):
        ours.gradient[:] = rng.normal(0, size, 100)
        theirs.grad = torch.tensor(ours.gradient)
        torch.nn.utils.clip_grad_norm_([theirs], 0.5)
        adam.step()
        reference.step()
        np.testing.assert_allclose(ours.value, theirs.detach(), atol=1e-8)
        assert not ours.gradient.any()


def test_advantages_stop_at_the_end_of_an_episode():
    rewards, values, goes_on = np.array([1.0, 2, 3]), np.array([0.5, 1, 2, 4]), np.array([1.0, 0, 1])
    expected = [1 + 0.99 - 0.5 + 0.99 * 0.95 * 1, 2 - 1, 3 + 0.99 * 4 - 2]
    assert ppo.advantages(rewards, values, goes_on) == pytest.approx(expected)


@pytest.mark.parametrize("agent", networks.AGENTS)
def test_an_agent_learns(agent):
    rng = np.random.default_rng(0)
    learning = ppo.learn(networks.AGENTS[agent](rng), FLEETS["B"], PAPER.training("B"), rng)
    first, *_, last = itertools.islice(learning, 12)
    assert np.mean(last) > np.mean(first) + 1
