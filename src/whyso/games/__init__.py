"""Players, cooperative games, and the evaluation of coalitions."""
