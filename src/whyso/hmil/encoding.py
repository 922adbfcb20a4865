"""Documents as flat arrays, and batches that contain subsets of their parts."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from whyso.core.arrays import Bools, Ints, compute_offsets
from whyso.core.errors import WhysoError
from whyso.hmil.extractors import Bag, ContainerExtractor, Extractor, Map
from whyso.hmil.schema import NO_PARENT, SchemaNode, iterate_parts

IGNORED = -1  # the node index of a part that the network does not use


class EncodedDocuments(NamedTuple):
    """Document d has the parts from `offsets[d]` to `offsets[d + 1]`, starting with its root.

    Part i is a child of part `parents[i]`, belongs to schema node `nodes[i]`, and has row i of `features`. For a value
    of a `Map`, that row also has the features of its key.
    """

    offsets: Ints
    parents: Ints
    nodes: Ints
    features: csr_array


class Batch(NamedTuple):
    """Entry i is the encoded part `parts[i]` of schema node `nodes[i]`, and a child of the entry `parents[i]`."""

    parts: Ints
    parents: Ints
    nodes: Ints


class Vocabulary:
    """The schema nodes that a network knows. The features of node i are numbered from `feature_offsets[i]`.

    The root's field `label` is never read.
    """

    def __init__(self, nodes: Sequence[SchemaNode], extractors: Sequence[Extractor], label: str | None = None) -> None:
        self._label = label
        self.nodes = nodes
        self.extractors = extractors
        self.feature_offsets = compute_offsets([extractor.size for extractor in extractors]).tolist()
        self.container_nodes = [
            index for index, extractor in enumerate(extractors) if isinstance(extractor, ContainerExtractor)
        ]
        self.maps = {index: extractor for index, extractor in enumerate(extractors) if isinstance(extractor, Map)}
        self._node_indices: dict[tuple[int, str | None, str | None], int] = {
            node: index for index, node in enumerate(nodes)
        }

    def encode_documents(self, documents: Iterable[object]) -> EncodedDocuments:
        """Return the parts of all `documents` with their features. Unknown keys and types are `IGNORED`."""
        offsets = [0]
        parents: list[int] = []
        nodes: list[int] = []
        bag_sizes: list[int] = []
        feature_indices: list[int] = []
        feature_weights: list[float] = []
        for document in documents:
            for local_parent, key, json_type, value in iterate_parts(document):
                is_root = local_parent == NO_PARENT
                parent = NO_PARENT if is_root else offsets[-1] + local_parent
                parent_node = NO_PARENT if is_root else nodes[parent]
                node = IGNORED
                is_map_value = parent_node in self.maps
                if is_map_value:
                    if local_parent or key != self._label:
                        node = self._node_indices.get((parent_node, None, json_type), IGNORED)
                elif is_root or parent_node != IGNORED:
                    node = self._node_indices.get((parent_node, key, json_type), IGNORED)
                bag = None if node == IGNORED else self.extractors[node].extract_features(value)
                indices, weights = bag or ((), ())
                if is_root and not indices:
                    raise self._create_root_error(json_type)
                if is_map_value and bag:
                    indices, weights = self._prepend_key_features(bag, str(key), node)
                parents.append(parent)
                nodes.append(node if indices else IGNORED)
                bag_sizes.append(len(indices))
                feature_indices += indices
                feature_weights += weights
            offsets.append(len(nodes))
        columns = np.array(feature_indices, np.int64) + np.repeat(np.take(self.feature_offsets, nodes), bag_sizes)
        shape = (len(nodes), self.feature_offsets[-1])
        features = csr_array((np.array(feature_weights), columns, compute_offsets(bag_sizes)), shape)
        return EncodedDocuments(np.array(offsets), np.array(parents, np.intp), np.array(nodes, np.intp), features)

    def build_key_feature_mask(self) -> Bools:
        """Return which features encode the keys of a `Map`."""
        is_key_feature = np.zeros(self.feature_offsets[-1], bool)
        for node, extractor in self.maps.items():
            end = self.feature_offsets[node + 1]
            is_key_feature[end - extractor.key_size : end] = True
        return is_key_feature

    def _prepend_key_features(self, bag: Bag, key: str, node: int) -> Bag:
        """Return the `bag` of a `Map`'s value with the features of its `key`, all relative to the value's `node`."""
        map_node = self.nodes[node].parent
        key_indices, key_weights = self.maps[map_node].extract_key_features(key)
        shift = self.feature_offsets[map_node] - self.feature_offsets[node]
        indices, weights = bag
        return [*(index + shift for index in key_indices), *indices], [*key_weights, *weights]

    def _create_root_error(self, json_type: str | None) -> WhysoError:
        root_types = " or ".join(node.json_type for node in self.nodes if node.parent == NO_PARENT)
        return WhysoError(
            f"A document is a JSON {json_type or 'null'}, but the model was trained on the type {root_types}."
        )


def build_batch(encoded: EncodedDocuments, parts: Ints, copies: Ints | None = None) -> Batch:
    """Return the batch of `parts`, each in one of several `copies` of the documents, or all in a single one.

    The pairs (copy, part) must be sorted, and must include the parent of every part.
    """
    is_used = encoded.nodes[parts] != IGNORED
    copy_offsets = 0 if copies is None else copies[is_used] * len(encoded.nodes)
    parts = parts[is_used]
    parent_parts = encoded.parents[parts]
    parent_entries = np.searchsorted(copy_offsets + parts, copy_offsets + parent_parts)
    return Batch(parts, np.where(parent_parts == NO_PARENT, NO_PARENT, parent_entries), encoded.nodes[parts])


def prune_batch(batch: Batch, keep_mask: Bools) -> Batch:
    """Return `batch` without the entries outside `keep_mask` and their descendants. Roots always remain."""
    # `NO_PARENT` indexes the appended element.
    padded_mask = np.append(keep_mask | (batch.parents == NO_PARENT), True)
    is_kept = padded_mask[:-1]  # a view
    while (is_orphan := is_kept & ~padded_mask[batch.parents]).any():
        is_kept &= ~is_orphan
    new_indices = np.append(np.cumsum(is_kept) - 1, NO_PARENT)
    return Batch(batch.parts[is_kept], new_indices[batch.parents[is_kept]], batch.nodes[is_kept])
