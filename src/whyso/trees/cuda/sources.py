"""Brings a table's features into a chunk on the device, from the host or from the device itself."""

from typing import Protocol

import numpy as np
from numba import cuda

from whyso.data.tables import DeviceTable, Table
from whyso.trees.cuda.blocks import Chunk, FeatureReader, load_features
from whyso.trees.cuda.jit import launch_kernel
from whyso.trees.cuda.workspace import Workspace
from whyso.trees.ensemble import Ensemble
from whyso.trees.schema import Schema


class Source(Protocol):
    """The rows of one call."""

    is_staged: bool  # whether rows pass through the staging buffers

    def load_rows(self, rows: slice, chunk: Chunk, workspace: Workspace) -> None:
        """Start to write the features of `rows` to `chunk`, on the workspace's stream."""

    def check_cells(self) -> None:
        """Raise if the model refuses a cell that was loaded."""


def create_source(ensemble: Ensemble, table: Table) -> Source:
    """Return the source for `table`. Pipelines and label encoding are host code, so they read a host copy."""
    encoder = ensemble.encoder
    if isinstance(table, DeviceTable) and isinstance(encoder, Schema) and not encoder.get_table_labels(table):
        return DeviceSource(ensemble, encoder, table)
    return HostSource(ensemble, table)


class HostSource:
    """Encodes each chunk on the host, and copies it to the device."""

    is_staged = True

    def __init__(self, ensemble: Ensemble, table: Table) -> None:
        self.ensemble = ensemble
        self.table = table
        self.reader = FeatureReader.create(
            np.arange(len(ensemble.encoded_is_float32)), ensemble.encoded_is_float32, np.nan
        )

    def load_rows(self, rows: slice, chunk: Chunk, workspace: Workspace) -> None:
        """Start to write the features of `rows` to `chunk`, on the workspace's stream."""
        encoded = self.ensemble.encoder.encode(self.table.select_rows(rows), self.ensemble.encoded_features)
        matrix = workspace.upload_matrix(encoded)
        launch_kernel(
            load_features, workspace.stream, chunk.row_count, chunk.feature_count, self.reader, matrix, 0, chunk
        )

    def check_cells(self) -> None:
        """Do nothing, since the encoder has checked the cells."""


class DeviceSource:
    """Reads a CuPy array or a CUDA tensor in place."""

    is_staged = False

    def __init__(self, ensemble: Ensemble, schema: Schema, table: DeviceTable) -> None:
        self.ensemble = ensemble
        self.schema = schema
        self.table = table
        self.matrix = cuda.as_cuda_array(table.array, sync=False)
        columns = schema.source_columns if ensemble.encoded_features is None else ensemble.encoded_features
        # LightGBM passes integer arrays through float32.
        is_rounded = schema.encode(table.select_rows(slice(0, 0))).dtype == np.float32
        self.reader = FeatureReader.create(columns, ensemble.encoded_is_float32 | is_rounded, schema.missing_sentinel)

    def load_rows(self, rows: slice, chunk: Chunk, workspace: Workspace) -> None:
        """Start to write the features of `rows` to `chunk`, on the workspace's stream."""
        arguments = self.reader, self.matrix, rows.start, chunk
        launch_kernel(load_features, workspace.stream, chunk.row_count, chunk.feature_count, *arguments)

    def check_cells(self) -> None:
        """Raise if the model refuses a cell that was loaded."""
        if self.schema.refuses_missing or self.schema.refuses_infinity:
            suspect_rows = self.reader.nonfinite_rows.copy_to_host()
            self.schema.encode(self.table.select_rows(suspect_rows), self.ensemble.encoded_features)
