"""Model-agnostic explanations, computed by calling the model on masked inputs."""
