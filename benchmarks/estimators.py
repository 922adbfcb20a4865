"""Model-agnostic estimators: squared error at an equal budget, interval coverage, time at equal error, and memory."""

import statistics
import warnings
from functools import partial

import games
import harness
import numpy as np

import whyso

SEED_COUNT = 4  # each seed has its own row and background
COALITIONS_PER_PLAYER = (10, 50)
SHAPIQ_BATCH_SIZE = 200  # coalitions
Z_SCORE_95 = 1.96
REFERENCE_BUDGET = 400_000
CANDIDATE_BUDGETS = np.geomspace(1500, 60_000, 28).astype(int).tolist()


def estimate_with_shap_kernel(game, coalition_count, seed):
    import shap

    np.random.seed(seed)
    explainer = shap.KernelExplainer(game.predict, game.background)
    return explainer.shap_values(game.row, nsamples=coalition_count, l1_reg=False, silent=True)[0]


def estimate_with_shap_permutation(game, coalition_count, seed):
    import shap

    masker = shap.maskers.Independent(game.background, max_samples=len(game.background))
    explainer = shap.PermutationExplainer(game.predict, masker, seed=seed)
    return explainer(game.row, max_evals=coalition_count, silent=True).values[0]


def evaluate_coalitions(game, masks):
    """Return each coalition's mean prediction over the background."""
    coalition_values = []
    for mask_batch in np.array_split(masks, 1 + len(masks) // SHAPIQ_BATCH_SIZE):
        masked_rows = np.where(mask_batch[:, None], game.row, game.background)
        predictions = game.predict(masked_rows.reshape(-1, game.row.size))
        coalition_values.append(predictions.reshape(-1, len(game.background)).mean(1))
    return np.concatenate(coalition_values)


def estimate_with_shapiq(class_name, game, coalition_count, seed, **options):
    import shapiq

    player_count = game.row.size
    approximator = getattr(shapiq, class_name)(player_count, random_state=seed, **options)
    estimates = approximator.approximate(coalition_count, partial(evaluate_coalitions, game))
    return np.array([estimates[(player,)] for player in range(player_count)])


PEERS = {
    "Kernel": estimate_with_shap_kernel,
    "Permutation": estimate_with_shap_permutation,
    "LeverageSHAP": partial(estimate_with_shapiq, "LeverageSHAP"),
    "OddSHAP": partial(estimate_with_shapiq, "OddSHAP"),
    "RegressionMSR": partial(estimate_with_shapiq, "RegressionMSR", index="SV"),
}


def compute_relative_error(values, true_values):
    return ((values - true_values) ** 2).sum() / (true_values**2).sum()


def measure_peer_error(estimate, games_by_seed, coalition_count):
    """Return a peer's mean relative error over the games."""
    errors = []
    for seed, game in enumerate(games_by_seed):
        values = estimate(game, coalition_count, seed)
        errors.append(compute_relative_error(values, game.true_values))
    return np.mean(errors)


def measure_whyso_error(games_by_seed, coalition_count):
    """Return the mean relative error, whether each non-degenerate 95% interval covers its value, and the method."""
    errors = []
    coverage_flags = []
    for seed, game in enumerate(games_by_seed):
        explainer = whyso.Explainer(game.predict, game.background, seed=seed, progress=False)
        attribution = explainer.attribute(game.row, budget=coalition_count * len(game.background))
        values = attribution.values.ravel()
        stderr = attribution.stderr.ravel()
        errors.append(compute_relative_error(values, game.true_values))
        rounding_tolerance = 1e-6 * np.abs(game.true_values).max()
        is_covered = np.abs(values - game.true_values) <= Z_SCORE_95 * stderr + rounding_tolerance
        coverage_flags += is_covered[stderr > 0].tolist()
    return np.mean(errors), coverage_flags, attribution.semantics.method


def report_errors(background_size, workloads=games.WORKLOADS):
    """Print whyso's error and the best peer's, at an equal number of model rows."""
    print(f"## Squared error, as a share of the squared values, with a background of {background_size}\n")
    table_rows = []
    ratios = []
    all_coverage_flags = []
    for model_type, player_count in workloads:
        games_by_seed = [
            games.create_game(model_type, player_count, background_size, seed) for seed in range(SEED_COUNT)
        ]
        for coalitions_per_player in COALITIONS_PER_PLAYER:
            coalition_count = coalitions_per_player * player_count
            peer_errors = {
                name: measure_peer_error(estimate, games_by_seed, coalition_count) for name, estimate in PEERS.items()
            }
            best_peer = min(peer_errors, key=peer_errors.get)
            whyso_error, coverage_flags, method = measure_whyso_error(games_by_seed, coalition_count)
            ratio = peer_errors[best_peer] / whyso_error
            ratios.append(ratio)
            all_coverage_flags += coverage_flags
            table_rows.append(
                [
                    model_type,
                    player_count,
                    coalition_count,
                    f"{method} {whyso_error:.1e}",
                    f"{best_peer} {peer_errors[best_peer]:.1e}",
                    f"{ratio:.1f}x",
                    f"{np.mean(coverage_flags):.0%}",
                ]
            )
    harness.print_table(["model", "players", "coalitions", "whyso", "best peer", "ratio", "covered"], table_rows)
    coverage = statistics.fmean(all_coverage_flags)
    print(f"Ratios: {harness.summarize_ratios(ratios)}. 95% intervals cover {coverage:.1%}.\n")


def report_held_out_errors():
    for background_size in (50, 1):
        report_errors(background_size, games.HELD_OUT_WORKLOADS)


def report_time_at_equal_error(title, model, predict, rows, background, **explainer_options):
    """Print the time of shap's default explainer, and whyso's at the smallest budget whose error is no larger."""
    import shap

    reference_explainer = whyso.Explainer(model, background, seed=games.REFERENCE_SEED, **explainer_options)
    true_values = reference_explainer.attribute(rows, budget=REFERENCE_BUDGET).values[:, :, 0]

    shap_explainer = shap.Explainer(predict, background, seed=0)
    shap_explainer(rows[:1], silent=True)
    shap_results = []
    shap_seconds = harness.measure_median_time(lambda: shap_results.append(shap_explainer(rows, silent=True).values))
    shap_error = compute_relative_error(shap_results[0], true_values)

    def attribute_rows(budget):
        explainer = whyso.Explainer(model, background, threads=1, **explainer_options)
        return explainer.attribute(rows, budget=budget)

    for budget in CANDIDATE_BUDGETS:
        whyso_error = compute_relative_error(attribute_rows(budget).values[:, :, 0], true_values)
        if whyso_error <= shap_error:
            whyso_seconds = harness.measure_median_time(partial(attribute_rows, budget), min_total_seconds=1)
            print(
                f"{title}: shap {shap_seconds:.2f} s for an error of {shap_error:.1e}; "
                f"whyso {whyso_seconds:.2f} s for {whyso_error:.1e} at a budget of {budget:,}: "
                f"{shap_seconds / whyso_seconds:.1f}x.\n"
            )
            return


def report_times():
    from xgboost import XGBClassifier

    print("## Time at equal error: 100 rows, 30 features, a background of 100\n")
    mlp, matrix = games.load_model("mlp", 30)
    rows = matrix[:100]
    background = matrix[100:200]
    report_time_at_equal_error("MLP", mlp.predict, mlp.predict, rows, background)

    booster = XGBClassifier(n_jobs=1).fit(matrix, mlp.predict(matrix) > 0)

    def predict_probability(batch):
        return booster.predict_proba(batch)[:, 1]

    title = "XGBoost's probability"
    report_time_at_equal_error(title, booster, predict_probability, rows, background, output="probability")


def measure_memory_growth(background_size, budget):
    """Yield the growth of the peak memory during one attribution, in MiB."""
    matrix = np.random.default_rng(0).normal(size=(background_size + 1, 100))
    explainer = whyso.Explainer(lambda rows: np.tanh(rows.sum(1)), matrix[1:], progress=False)
    initial_peak = harness.get_peak_memory()
    explainer.attribute(matrix[:1], budget=budget)
    yield (harness.get_peak_memory() - initial_peak) / harness.MEBIBYTE


def report_memory():
    print("## Growth of peak memory, in MB, for 100 features\n")
    budgets = (100_000, 1_000_000, 10_000_000)
    table_rows = []
    for background_size in (1, 100, 10_000):
        cells = [background_size]
        for budget in budgets:
            (memory_growth,) = harness.collect_isolated(measure_memory_growth, background_size, budget)
            cells.append(f"{memory_growth:.0f}")
        table_rows.append(cells)
    budget_titles = [f"budget of {budget:,}" for budget in budgets]
    harness.print_table(["background", *budget_titles], table_rows)


PARTS = {
    "background": partial(report_errors, background_size=50),
    "baseline": partial(report_errors, background_size=1),
    "times": report_times,
    "memory": report_memory,
    "untuned": report_held_out_errors,
}


def main():
    options = harness.create_parser(__doc__, PARTS).parse_args()
    warnings.simplefilter("ignore")
    harness.limit_threads(1)
    for part in options.parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
