"""JSON documents of website visits, with fields of mixed types. A visit is "risky" if it has a failed login."""

import numpy as np


def generate_event(rng):
    return {
        "kind": str(rng.choice(["login", "view", "buy"])),
        "ok": bool(rng.random() < 0.5),
        "ms": rng.random(),
    }


def generate_visit(rng):
    agents = [f"browser {rng.integers(999)}", None, 3, {"name": "bot"}, [[1], []]]
    agent = agents[rng.integers(len(agents))]
    event_count = rng.integers(5)
    return {"agent": agent, "events": [generate_event(rng) for _ in range(event_count)]}


def has_failed_login(document):
    return any(event["kind"] == "login" and not event["ok"] for event in document["events"])


def generate_labelled_visits(document_count, seed):
    rng = np.random.default_rng(seed)
    documents = [generate_visit(rng) for _ in range(document_count)]
    is_risky = [has_failed_login(document) for document in documents]
    return documents, np.where(is_risky, "risky", "fine")


TRAINING_DOCUMENTS, TRAINING_LABELS = generate_labelled_visits(700, seed=0)
TEST_DOCUMENTS, TEST_LABELS = generate_labelled_visits(100, seed=1)
RISKY_DOCUMENTS = [document for document in TEST_DOCUMENTS if has_failed_login(document)]
