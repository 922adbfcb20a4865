"""The network, in which each part of a document sends a vector to its parent.

A leaf's vector is the weighted sum of its features' embeddings. An object sums the vectors of its fields, so an absent
field is imputed by the learned biases. An array pools its items, and has a learned vector for when it is empty. A
`Map` is an array in which each item is the sum of the vectors of a key and its value.
"""

from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from whyso.hmil.encoding import Batch, Vocabulary
from whyso.hmil.extractors import Array, Map
from whyso.hmil.schema import NO_PARENT

_INITIAL_EMBEDDING_SCALE = 0.2


class Network(nn.Module):
    """One layer per container node of `vocabulary`, with vectors of length `width`.

    The names `features`, `layers` and `head` are keys in saved files.
    """

    def __init__(self, vocabulary: Vocabulary, width: int, output_count: int) -> None:
        super().__init__()
        self.container_nodes = vocabulary.container_nodes
        self.is_array = [isinstance(vocabulary.extractors[node], Array | Map) for node in self.container_nodes]
        self.map_nodes = set(vocabulary.maps)
        self.is_key_feature = vocabulary.build_key_feature_mask()
        self.width = width
        self.features = nn.Parameter(_INITIAL_EMBEDDING_SCALE * torch.randn(vocabulary.feature_offsets[-1], width))
        pooled_width = 2 * width + 1
        self.layers = nn.ModuleList(nn.Linear(pooled_width if is_array else width, width) for is_array in self.is_array)
        self.head = nn.Linear(width, output_count)

    def embed_parts(self, features: csr_array) -> Tensor:
        """Return the embedding of each part, as (parts, width). It does not depend on any mask.

        If the network has a `Map`, another `width` columns have the embedding of each part's key.
        """
        indices = torch.from_numpy(features.indices.astype(np.int64))
        offsets = torch.from_numpy(features.indptr[:-1].astype(np.int64))
        weights = torch.from_numpy(features.data).to(self.features.dtype)
        embed_bags = partial(nn.functional.embedding_bag, indices, self.features, offsets, mode="sum")
        if not self.map_nodes:
            return embed_bags(per_sample_weights=weights)
        is_key = torch.from_numpy(self.is_key_feature[features.indices])
        value_embeddings = embed_bags(per_sample_weights=weights * ~is_key)
        key_embeddings = embed_bags(per_sample_weights=weights * is_key)
        return torch.cat([value_embeddings, key_embeddings], 1)

    def forward(self, embeddings: Tensor, batch: Batch, presence: Tensor | None = None) -> Tensor:
        """Return the raw outputs of each root. For a soft mask, `presence` has a weight from 0 to 1 per entry."""
        messages = embeddings[:, : self.width].index_select(0, torch.from_numpy(batch.parts))
        parent_nodes = np.append(batch.nodes, NO_PARENT)[batch.parents]
        nodes_in_batch = set(np.flatnonzero(np.bincount(batch.nodes)).tolist())
        rank_in_node = np.empty_like(batch.parts)
        # Children have higher node indices than their parents.
        for node, is_array, layer in reversed(list(zip(self.container_nodes, self.is_array, self.layers))):
            if node not in nodes_in_batch:
                continue
            container_entries = np.flatnonzero(batch.nodes == node)
            child_entries = np.flatnonzero(parent_nodes == node)
            rank_in_node[container_entries] = np.arange(len(container_entries))
            child_to_container = torch.from_numpy(rank_in_node[batch.parents[child_entries]])
            container_indices = torch.from_numpy(container_entries)
            child_indices = torch.from_numpy(child_entries)
            container_vectors = messages.index_select(0, container_indices)
            child_vectors = messages.index_select(0, child_indices)
            if node in self.map_nodes:
                child_parts = torch.from_numpy(batch.parts[child_entries])
                child_vectors = child_vectors + embeddings[:, self.width :].index_select(0, child_parts)
            weights = None if presence is None else presence.index_select(0, child_indices)[:, None]
            if is_array:
                pooled, counts = _pool_items(child_vectors.relu(), weights, child_to_container, len(container_entries))
                new_messages = layer(pooled) + container_vectors * (1 - counts).relu()
            else:
                field_vectors = child_vectors if weights is None else child_vectors * weights
                new_messages = layer(container_vectors.index_add(0, child_to_container, field_vectors).relu())
            messages.index_copy_(0, container_indices, new_messages)
        root_indices = torch.from_numpy(np.flatnonzero(batch.parents == NO_PARENT))
        outputs: Tensor = self.head(messages.index_select(0, root_indices).relu())
        return outputs


def _pool_items(
    items: Tensor, weights: Tensor | None, item_to_array: Tensor, array_count: int
) -> tuple[Tensor, Tensor]:
    """Return each array's concatenated mean, maximum and log(1 + count) of nonnegative `items`, and its count."""
    item_counts = items.new_ones(len(items), 1) if weights is None else weights
    counts = items.new_zeros(array_count, 1).index_add_(0, item_to_array, item_counts)
    if weights is not None:
        items = items * weights
    sums = items.new_zeros(array_count, items.shape[1]).index_add_(0, item_to_array, items)
    maxima = torch.zeros_like(sums).scatter_reduce(0, item_to_array[:, None].expand_as(items), items, "amax")
    return torch.cat([sums / counts.clamp(min=1), maxima, counts.log1p()], 1), counts
