"""One set of coalitions for many draws, each of which assigns its own players to the columns.

Only the template and the assignments are transferred to a device, where the coalitions are expanded.
"""

from collections.abc import Callable, Sequence

import numpy as np

from whyso.core.arrays import Bools, Ints, compute_offsets
from whyso.core.backends import Backend, BackendArray
from whyso.games.evaluator import Evaluator


class RelabeledCoalitions:
    """`get_template(rows)` returns a slice of `template_length` coalitions, none of them empty or full.

    In draw `draws[job]`, column c of the template is player `players[job, c]`, and all other players are absent.
    If `players` is None, the columns are all the players, in order.
    Coalition `row * len(draws) + job` is template row `row` in that job.
    """

    def __init__(
        self, get_template: Callable[[slice], Bools], template_length: int, players: Ints | None, draws: Ints
    ) -> None:
        self.get_template = get_template
        self.players = players
        self.draws = draws
        self.count = template_length * len(draws)

    def expand(self, indices: slice, player_count: int, backend: Backend) -> tuple[BackendArray, BackendArray]:
        """Return the coalitions at `indices`, as (coalitions, player_count), and their draws."""
        job_count = len(self.draws)
        row_stop = -(-indices.stop // job_count)  # rounded up
        rows = slice(indices.start // job_count, row_stop)
        template = self.get_template(rows)
        row_count, column_count = template.shape
        if self.players is None:
            coalitions = backend.repeat_rows(backend.upload(template), job_count)
        else:
            player_to_column = np.full((job_count, player_count), column_count)
            player_to_column[np.arange(job_count)[:, None], self.players] = np.arange(column_count)
            if column_count < player_count:
                template = np.hstack([template, np.zeros((row_count, 1), bool)])
            coalitions = backend.take(backend.upload(template), backend.upload(player_to_column.ravel()), axis=1)
        draws = backend.repeat_rows(backend.upload(self.draws[None]), row_count).reshape(-1)
        offset = rows.start * job_count
        requested = slice(indices.start - offset, indices.stop - offset)
        return coalitions.reshape(-1, player_count)[requested], draws[requested]


def evaluate_relabeled(
    game: Evaluator, groups: Sequence[RelabeledCoalitions], backend: Backend, out: BackendArray
) -> None:
    """Write the values of the coalitions of all `groups`, in order, to `out`. A batch may span several groups."""
    offsets = compute_offsets([group.count for group in groups]).tolist()

    def expand_batch(batch: slice) -> tuple[BackendArray, BackendArray]:
        blocks = []
        for offset, group in zip(offsets, groups):
            indices = slice(max(batch.start - offset, 0), min(batch.stop - offset, group.count))
            if indices.start < indices.stop:
                blocks.append(group.expand(indices, game.player_count, backend))
        if len(blocks) == 1:
            return blocks[0]
        coalitions, draws = zip(*blocks)
        return backend.xp.concatenate(coalitions), backend.xp.concatenate(draws)

    game.evaluate_lazily(offsets[-1], expand_batch, out)


def get_end_values(game: Evaluator, draws: Ints, backend: Backend) -> BackendArray:
    """Return the values of the empty and the full coalition, as (2, draws * outputs)."""
    end_values = np.empty((2, len(draws), game.output_count))
    end_values[0] = game.empty_values[draws]
    end_values[1] = game.full_value
    return backend.upload(end_values.reshape(2, -1))
