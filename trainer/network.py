"""The policy network: one set of weights for every job and site, so it fits a fleet of any shape."""

import torch
from torch import Tensor, nn

from agent_runtime.schema import FEATURES, KINDS, PADDING

EMBEDDING = 8
CATEGORICAL = 16
CONTINUOUS = 48
JOINT = CONTINUOUS + CATEGORICAL
JOB_HIDDEN = 32


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(KINDS, EMBEDDING)
        self.categorical1 = nn.Linear(EMBEDDING, CATEGORICAL)
        self.categorical2 = nn.Linear(CATEGORICAL, CATEGORICAL)
        self.continuous1 = nn.Linear(FEATURES, CONTINUOUS)
        self.continuous2 = nn.Linear(CONTINUOUS, CONTINUOUS)
        self.adaptation = nn.Linear(JOINT, JOINT)
        self.site = nn.Linear(JOINT, 1)
        self.job1 = nn.Linear(JOINT, JOB_HIDDEN)
        self.job2 = nn.Linear(JOB_HIDDEN, 2)
        for layer in self.children():
            if isinstance(layer, nn.Linear):
                is_output = layer in (self.site, self.job2)
                nn.init.xavier_uniform_(layer.weight, gain=0.1 if is_output else 1.4)
                nn.init.zeros_(layer.bias)

    def kind_table(self) -> Tensor:
        """There are few kinds, so their MLP runs once for each, not once a row."""
        return torch.relu(self.categorical2(torch.relu(self.categorical1(self.embedding.weight))))

    def forward(self, features: Tensor, kinds: Tensor) -> Tensor:
        """For each job: its rank, its score for holding, then a score for each site."""
        shown = (kinds != PADDING).nonzero(as_tuple=True)
        # Softsign bounds every ratio, however far from training the fleet is.
        continuous = torch.relu(self.continuous1(nn.functional.softsign(features[shown])))
        continuous = torch.relu(self.continuous2(continuous))
        joint = torch.cat([continuous, self.kind_table().index_select(0, kinds[shown])], dim=-1)
        rows = joint + torch.relu(self.adaptation(joint))
        latent = rows.new_zeros(*kinds.shape, JOINT).index_put_(shown, rows)
        job = self.job2(torch.relu(self.job1(latent.amax(dim=1))))
        return torch.cat([job, self.site(latent).squeeze(-1)], dim=-1)
