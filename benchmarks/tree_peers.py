"""Each library's tree explainer at its best settings.

Every `prepare_*` function takes a model, a background or None, a thread count and whether to compute interactions. It
returns a function of the rows.
"""

import numpy as np

UNSUPPORTED_MESSAGE = "has no such values"


def prepare_whyso(model, background, thread_count, interactions=False):
    import whyso

    explainer = whyso.Explainer(model, background, threads=thread_count, progress=False)
    explain = explainer.interactions if interactions else explainer.attribute
    return lambda rows: explain(rows).values


def prepare_shap(model, background, thread_count, interactions=False):
    import shap

    if interactions and background is not None:
        raise LookupError(UNSUPPORTED_MESSAGE)
    # By default shap subsamples the background to 100 rows, which gives different values.
    masker = None if background is None else shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.TreeExplainer(model, masker)
    if interactions:
        return explainer.shap_interaction_values
    return lambda rows: explainer.shap_values(rows, check_additivity=False)


def prepare_shapiq(model, background, thread_count, interactions=False):
    import shapiq

    # The other backend is Woodelf, which is timed separately.
    options = {"backend": "shapiq"}
    if background is not None:
        options.update(mode="interventional", reference_dataset=background.to_numpy())
    if interactions:
        options.update(max_order=2, index="SII")
    explainer = shapiq.TreeExplainer(model, **options)
    return lambda rows: explainer.explain_X(rows.to_numpy())


def prepare_woodelf(model, background, thread_count, interactions=False):
    from woodelf import WoodelfExplainer

    explainer = WoodelfExplainer(model, background)
    if interactions:
        # These options select a sparse result, like whyso's.
        options = {"as_df": True, "exclude_zero_contribution_features": True}
        return lambda rows: explainer.shap_interaction_values(rows, verbose=False, **options)
    return lambda rows: explainer.shap_values(rows, verbose=False)


def prepare_catboost(model, background, thread_count, interactions):
    from catboost import Pool

    if interactions and background is not None:
        raise LookupError(UNSUPPORTED_MESSAGE)

    def create_pool(rows):
        placeholder_labels = np.arange(len(rows)) % 2
        return Pool(rows, placeholder_labels)

    options = {
        "type": "ShapInteractionValues" if interactions else "ShapValues",
        "thread_count": thread_count,
        "reference_data": None if background is None else create_pool(background),
    }
    return lambda rows: model.get_feature_importance(create_pool(rows), **options)


def prepare_xgboost(model, background, thread_count, interactions):
    from xgboost import DMatrix

    if background is not None:
        raise LookupError(UNSUPPORTED_MESSAGE)
    booster = model.get_booster()
    booster.set_param({"nthread": thread_count})
    options = {"pred_contribs": not interactions, "pred_interactions": interactions}
    return lambda rows: booster.predict(DMatrix(rows, nthread=thread_count), **options)


def prepare_lightgbm(model, background, thread_count, interactions):
    if interactions or background is not None:
        raise LookupError(UNSUPPORTED_MESSAGE)
    return lambda rows: model.booster_.predict(rows, pred_contrib=True, num_threads=thread_count)


def prepare_native(model, background, thread_count, interactions=False):
    """Use the implementation in the model's boosting library."""
    preparers = {"catboost": prepare_catboost, "xgboost": prepare_xgboost, "lightgbm": prepare_lightgbm}
    library = type(model).__module__.partition(".")[0]
    if library not in preparers:
        raise LookupError(UNSUPPORTED_MESSAGE)
    return preparers[library](model, background, thread_count, interactions)


# The keys appear in the printed tables.
PEERS = {"own": prepare_native, "shap": prepare_shap, "shapiq": prepare_shapiq, "woodelf": prepare_woodelf}
LIBRARIES = {"whyso": prepare_whyso, **PEERS}
