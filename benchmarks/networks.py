"""Expected gradients, Deep SHAP and image regions against shap and captum, on one thread."""

import math
import warnings
from functools import cache, partial

import harness
import network_workloads
import numpy as np
import shap
import skimage.data
import torch
from captum import attr
from sklearn.datasets import load_sample_image

import whyso

PEER_POINT_COUNTS = (200, 1000)
CANDIDATE_POINT_COUNTS = (25, 35, 50, 60, 75, 90, 100, 150, 200, 400, 600, 800, 1000, 2000, 4000)
QUADRATURE_STEP_COUNT = 40
ERROR_ROW_COUNT = 2
ERROR_SEED_COUNT = 5

IMAGE_MODEL_NAME = "microsoft/resnet-18"
GRID_SHAPE = (5, 10)
REGION_COUNT = math.prod(GRID_SHAPE)
IMAGE_BATCH_SIZE = 16
REFERENCE_BUDGET = 3000


def attribute_with_captum(explainer, rows, background, output_count, **options):
    """Return values of shape (*rows.shape, outputs). captum explains one output per call."""
    batch_size = 10 if rows.ndim == 2 else 1
    values_per_output = []
    for output in range(output_count):
        values_per_batch = []
        for batch in rows.split(batch_size):
            inputs = batch.clone().requires_grad_()
            values_per_batch.append(explainer.attribute(inputs, background, target=output, **options))
        values_per_output.append(torch.cat(values_per_batch))
    return torch.stack(values_per_output, -1).detach().numpy()


def integrate_gradients(network, rows, background, output_count):
    """Return expected gradients of shape (rows, features, outputs) by the midpoint rule, using only PyTorch."""
    path_fractions = (torch.arange(QUADRATURE_STEP_COUNT) + 0.5) / QUADRATURE_STEP_COUNT
    values = torch.zeros(*rows.shape, output_count, dtype=torch.float64)
    for row, row_values in zip(rows, values):
        differences = row - background
        for fraction in path_fractions:
            points = (background + fraction * differences).requires_grad_()
            for output, output_sum in enumerate(network(points).sum(0)):
                (gradients,) = torch.autograd.grad(output_sum, points, retain_graph=True)
                row_values[..., output] += (gradients * differences).mean(0) / QUADRATURE_STEP_COUNT
    return values.flatten(1, -2).numpy()


def create_gradient_estimators(workload):
    """Return whyso's, shap's and captum's expected gradients, as functions of a point count, rows and a seed."""
    network = workload.network
    background = workload.background
    explainers = [whyso.Explainer(network, background, seed=seed, progress=False) for seed in range(ERROR_SEED_COUNT)]
    shap_explainer = shap.GradientExplainer(network, background, batch_size=200)

    def estimate_with_whyso(point_count, rows, seed=0):
        # The budget also covers the predictions for the background and the row.
        budget = point_count + len(background) + 1
        return explainers[seed].attribute(rows, "gradient", budget=budget).values

    def estimate_with_shap(point_count, rows, seed=0):
        return shap_explainer.shap_values(rows, nsamples=point_count, rseed=seed)

    def estimate_with_captum(point_count, rows, seed=0):
        np.random.seed(seed)
        explainer = attr.GradientShap(network)
        return attribute_with_captum(explainer, rows, background, workload.output_count, n_samples=point_count)

    return estimate_with_whyso, estimate_with_shap, estimate_with_captum


def compare_gradients(workload):
    """Yield a table row and the smaller of the two speed-ups for each of `PEER_POINT_COUNTS`.

    Against each peer, whyso uses the smallest point count at which its error on the first rows is no larger.
    """
    error_rows = workload.rows[:ERROR_ROW_COUNT]
    true_values = integrate_gradients(workload.network, error_rows, workload.background, workload.output_count)
    whyso_estimator, *peer_estimators = create_gradient_estimators(workload)

    @cache
    def measure_error(estimator, point_count):
        estimates = [estimator(point_count, error_rows, seed) for seed in range(ERROR_SEED_COUNT)]
        residuals = np.reshape(estimates, (ERROR_SEED_COUNT, *true_values.shape)) - true_values
        return np.mean(residuals**2) / np.mean(true_values**2)

    for peer_point_count in PEER_POINT_COUNTS:
        cells = [*workload.title_cells, f"{peer_point_count:,}"]
        speedups = []
        for peer_estimator in peer_estimators:
            peer_error = measure_error(peer_estimator, peer_point_count)
            whyso_point_count = next(
                count for count in CANDIDATE_POINT_COUNTS if measure_error(whyso_estimator, count) <= peer_error
            )
            whyso_error = measure_error(whyso_estimator, whyso_point_count)
            peer_seconds = harness.measure_median_time(partial(peer_estimator, peer_point_count, workload.rows))
            whyso_seconds = harness.measure_median_time(partial(whyso_estimator, whyso_point_count, workload.rows))
            speedups.append(peer_seconds / whyso_seconds)
            cells.append(f"{1e3 * peer_seconds:.1f} ms, {peer_error:.2%}")
            cells.append(f"{1e3 * whyso_seconds:.1f} ms, {whyso_error:.2%}")
        cells.append(f"{min(speedups):.1f}x")
        yield cells, min(speedups)


def report_gradients():
    table_rows = []
    ratios = []
    for workload in network_workloads.generate_workloads():
        for cells, ratio in compare_gradients(workload):
            table_rows.append(cells)
            ratios.append(ratio)
    header = ["network", "outputs", "rows", "points", "shap", "whyso", "captum", "whyso", "ratio"]
    harness.print_table(header, table_rows)
    print("Expected gradients:", harness.summarize_ratios(ratios))


def compare_deep_shap(workload):
    """Return the workload's table row, and the faster peer's time as a multiple of whyso's."""
    _, output_count, network, rows, background = workload
    run_whyso = partial(whyso.Explainer(network, background, progress=False).attribute, rows, "deep")
    run_shap = partial(shap.DeepExplainer(network, background).shap_values, rows, check_additivity=False)
    run_captum = partial(attribute_with_captum, attr.DeepLiftShap(network), rows, background, output_count)

    # These calls are also the warm-up.
    whyso_values = run_whyso().values
    shap_values = np.reshape(run_shap(), whyso_values.shape)
    run_captum()
    max_difference = np.abs(whyso_values - shap_values).max()

    durations = [harness.measure_median_time(function) for function in (run_whyso, run_shap, run_captum)]
    whyso_seconds, *peer_seconds = durations
    ratio = min(peer_seconds) / whyso_seconds
    time_cells = [f"{1e3 * seconds:.1f} ms" for seconds in durations]
    return [*workload.title_cells, *time_cells, f"{ratio:.1f}x", f"{max_difference:.0e}"], ratio


def report_deep_shap():
    comparisons = [compare_deep_shap(workload) for workload in network_workloads.generate_workloads()]
    table_rows, ratios = zip(*comparisons)
    harness.print_table(["network", "outputs", "rows", "whyso", "shap", "captum", "ratio", "from shap"], table_rows)
    print("Deep SHAP:", harness.summarize_ratios(ratios))


def measure_memory_growth(method, background_size):
    """Yield the growth of the peak memory while two images are explained, in MiB."""
    network, images = network_workloads.train_network("convolutional")
    background = images[torch.randint(len(images), (background_size,))]
    initial_peak = harness.get_peak_memory()
    explainer = whyso.Explainer(network, background, output=lambda logits: logits[:, 0], progress=False)
    explainer.attribute(images[:2], method)
    yield (harness.get_peak_memory() - initial_peak) / harness.MEBIBYTE


def report_memory():
    table_rows = []
    for method in ("deep", "gradient"):
        cells = [method]
        for background_size in (100, 10_000):
            (memory_growth,) = harness.collect_isolated(measure_memory_growth, method, background_size)
            cells.append(f"{memory_growth:.0f} MB")
        table_rows.append(cells)
    harness.print_table(["growth of the peak", "100 background rows", "10,000"], table_rows)


def create_region_estimators(network, image):
    """Return whyso's, shap's and captum's estimators for the top logit, as functions of a budget and a seed."""
    predicted_class = int(network(image[None]).logits.argmax())
    masker = whyso.maskers.Image("grid", GRID_SHAPE)
    masked_image = masker.split(image)

    def select_logit(logits):
        return logits[:, predicted_class]

    @torch.no_grad()
    def evaluate_coalitions(coalitions):
        batch_count = math.ceil(len(coalitions) / IMAGE_BATCH_SIZE)
        coalition_values = []
        for masks in np.array_split(np.asarray(coalitions) > 0, batch_count):
            draws = np.zeros(len(masks), int)
            images = masked_image.render(masks, draws).native
            coalition_values.append(select_logit(network(images).logits))
        return torch.cat(coalition_values)

    empty_coalition = np.zeros((1, REGION_COUNT))
    full_coalition = np.ones((1, REGION_COUNT))
    shap_explainer = shap.KernelExplainer(lambda coalitions: evaluate_coalitions(coalitions).numpy(), empty_coalition)
    captum_explainer = attr.KernelShap(evaluate_coalitions)

    def estimate_with_whyso(budget, seed):
        explainer = whyso.Explainer(network, masker=masker, output=select_logit, seed=seed, progress=False)
        return explainer.attribute(image, budget=budget).values

    def estimate_with_shap(budget, seed):
        seed_global_generators(seed)
        return shap_explainer.shap_values(full_coalition, nsamples=budget, l1_reg=False, silent=True)

    def estimate_with_captum(budget, seed):
        seed_global_generators(seed)
        inputs = torch.ones(1, REGION_COUNT)
        return captum_explainer.attribute(inputs, n_samples=budget, perturbations_per_eval=IMAGE_BATCH_SIZE).numpy()

    return estimate_with_whyso, estimate_with_shap, estimate_with_captum


def seed_global_generators(seed):
    np.random.seed(seed)
    torch.manual_seed(seed)


def report_regions(budget=600, seed_count=3):
    """Print each estimator's error for image regions. The reference is whyso at a large budget, with another seed."""
    import transformers

    network = transformers.AutoModelForImageClassification.from_pretrained(IMAGE_MODEL_NAME).eval()
    network.to(memory_format=torch.channels_last)  # faster for every library
    processor = transformers.AutoImageProcessor.from_pretrained(IMAGE_MODEL_NAME)
    photos = {
        "flower": load_sample_image("flower.jpg"),
        "china": load_sample_image("china.jpg"),
        "coffee": skimage.data.coffee(),
        "rocket": skimage.data.rocket(),
    }
    table_rows = []
    for photo_name, pixels in photos.items():
        image = processor(pixels, return_tensors="pt")["pixel_values"][0]
        whyso_estimator, shap_estimator, captum_estimator = create_region_estimators(network, image)
        estimators = {
            f"shap Kernel, {budget} calls": partial(shap_estimator, budget),
            f"captum KernelShap, {budget} calls": partial(captum_estimator, budget),
            f"whyso, {budget // 2} calls": partial(whyso_estimator, budget // 2),
        }
        reference_values = whyso_estimator(REFERENCE_BUDGET, seed=seed_count).ravel()
        cells = [photo_name]
        for estimator in estimators.values():
            estimates = np.array([estimator(seed).ravel() for seed in range(seed_count)])
            relative_error = np.mean((estimates - reference_values) ** 2) / np.mean(reference_values**2)
            cells.append(f"{relative_error:.2%}")
        table_rows.append(cells)
    harness.print_table(["relative squared error", *estimators], table_rows)


PARTS = {"gradients": report_gradients, "deep": report_deep_shap, "memory": report_memory, "regions": report_regions}


def main():
    options = harness.create_parser(__doc__, PARTS).parse_args()
    harness.limit_threads(1)
    warnings.simplefilter("ignore")
    for part in options.parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
