"""Routes each request of an `Explainer` to the engine that answers it.

A family of models is imported when it is first used, so that `import whyso` stays fast.
"""
