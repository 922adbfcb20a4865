"""A language model behind an OpenAI-compatible server."""

import json
import random
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import urllib3

from whyso.core.deadline import Deadline, get_deadline, require_timeout
from whyso.core.errors import WhysoError, require_count
from whyso.core.forks import PerProcess
from whyso.llm.archive import ArchivePath, get_or_compute_results
from whyso.llm.base import LanguageModel
from whyso.llm.chat_api import build_messages, read_answer, remove_reasoning
from whyso.llm.http_messages import (
    TOKEN_LIMIT_NAMES,
    build_endpoint,
    build_fields,
    build_headers,
    encode_json,
    format_body,
    get_credentials,
    read_retry_delay,
)
from whyso.llm.scores import Similarity

_RETRIED_STATUSES = (408, 409, 429, *range(500, 600))
_MAX_BACKOFF_SECONDS = 8
_MIN_TIMEOUT_SECONDS = 1e-3
_MAX_TIMEOUT_SECONDS = 86_400  # for timeout=None
_TEMPLATE_TOKENS = 64  # for what a chat template adds to the messages, such as a default system prompt


class Server(LanguageModel):
    """A model behind an OpenAI-compatible chat server. No key, header or proxy is taken from the environment.

    Parameters
    ----------
    url : str
        The base URL, such as "http://localhost:8000/v1".
    model : str
        The model's name on the server.
    api_key : str, optional
        Sent as a bearer token.
    concurrency : int, default 4
        The maximum number of open requests.
    timeout : float, default 60
        Seconds to wait for one reply.
    retries : int, default 5
        How often a request is repeated after a timeout, a connection error, a rate limit or a server error.
    archive : path, optional
        An SQLite file that stores every answer.
    proxy : str, optional
        The URL of an HTTP proxy.
    **settings
        Fields of every request, such as `tools` or `top_k`. `temperature` defaults to 0, and None omits a field.
        `max_tokens` or `max_completion_tokens` replaces the score's `max_tokens`. `extra_body`, `extra_headers` and
        `extra_query` are mappings, as in the OpenAI client.

    Raises
    ------
    WhysoError
        If `url` or `proxy` is not an HTTP URL, or a setting cannot be sent.

    Examples
    --------
    >>> model = llm.Server("http://localhost:8000/v1", "my-model", archive="calls.db")  # doctest: +SKIP
    >>> Explainer(model).attribute("Name the capital of France.")  # doctest: +SKIP
    """

    default_score = Similarity()

    def __init__(
        self,
        url: str,
        model: str,
        api_key: str | None = None,
        *,
        concurrency: int = 4,
        timeout: float = 60,
        retries: int = 5,
        archive: ArchivePath = None,
        proxy: str | None = None,
        **settings: Any,
    ) -> None:
        for name, address in {"url": url, "proxy": proxy or url}.items():
            if not isinstance(address, str) or not address.startswith(("http://", "https://")):
                raise WhysoError(f"{name} must start with http:// or https://; got {address!r}.")
        require_timeout(timeout)
        self.url = url
        self.model = model
        self.archive = archive
        self.settings = {"temperature": 0, **settings}
        self.concurrency = require_count("concurrency", concurrency)
        self._timeout = timeout
        self._retries = require_count("retries", retries, 0)
        self._proxy = proxy
        self._fields = build_fields(self.settings)
        self._endpoint = build_endpoint(url, settings.get("extra_query") or {})
        self._headers = build_headers(url, api_key, settings.get("extra_headers") or {})
        self._connections = PerProcess(self._create_pool)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_connections"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connections = PerProcess(self._create_pool)

    def _create_pool(self) -> urllib3.PoolManager:
        if self._proxy is None:
            return urllib3.PoolManager(maxsize=self.concurrency)
        credentials = urllib3.make_headers(proxy_basic_auth=get_credentials(self._proxy))
        return urllib3.ProxyManager(self._proxy, proxy_headers=credentials, maxsize=self.concurrency)

    def count_tokens(self, prompt: object) -> int:
        """Return an upper bound. The server's tokenizer is unknown, but a token has at least one byte."""
        schemas = [self._fields.get(name, "") for name in ("tools", "functions", "response_format")]
        text = json.dumps([build_messages(prompt), schemas], ensure_ascii=False, default=str)
        return self.count_answer_tokens(text) + _TEMPLATE_TOKENS

    def count_answer_tokens(self, answer: str) -> int:
        """Return an upper bound: the number of bytes."""
        return len(answer.encode(errors="replace"))

    def get_token_limit(self, max_tokens: int) -> int:
        """Return the maximum length of a reply, where the score asks for `max_tokens`."""
        return int(self._fields.get(self._token_limit_name, max_tokens))

    @property
    def _redacted_url(self) -> str:
        """The URL for messages, without the credentials or the query that it may have."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def _token_limit_name(self) -> str:
        return next((name for name in TOKEN_LIMIT_NAMES if name in self._fields), "max_tokens")

    def generate_answers(self, prompts: Sequence[object], max_tokens: int) -> list[str]:
        """Return the server's answer to each prompt, from the archive where it has one."""
        identity = [self.url, self.model, self.settings, max_tokens]
        if "tools" in self._fields or "functions" in self._fields:
            identity.append("with tool calls")  # the first release stored only the text of such a reply
        request_all = partial(self._request_answers, max_tokens)
        answers = get_or_compute_results(self.archive, identity, prompts, request_all, _is_reusable)
        return [remove_reasoning(answer or "") for answer in answers]

    def _request_answers(self, max_tokens: int, prompts: list[object]) -> Iterator[tuple[int, str | None]]:
        """Yield each prompt's index and answer. After a failure, open requests still yield theirs, for the archive."""
        stopped = threading.Event()
        request = partial(self._request_answer, max_tokens=max_tokens, deadline=get_deadline(), stopped=stopped)
        executor = ThreadPoolExecutor(self.concurrency)
        pending = {executor.submit(request, prompt): index for index, prompt in enumerate(prompts)}
        try:
            for future in as_completed(list(pending)):
                yield pending.pop(future), future.result()
        except (WhysoError, KeyboardInterrupt):
            stopped.set()
            executor.shutdown(cancel_futures=True)
            for future, index in pending.items():
                if not future.cancelled() and not future.exception():
                    yield index, future.result()
            raise
        finally:
            stopped.set()
            executor.shutdown(cancel_futures=True)

    def _request_answer(
        self, prompt: object, max_tokens: int, deadline: Deadline, stopped: threading.Event
    ) -> str | None:
        """Return None for an empty answer, which `_is_reusable` can tell from one that was never read."""
        limit_name = self._token_limit_name
        limit = self.get_token_limit(max_tokens)
        body = {"model": self.model, "messages": build_messages(prompt), **self._fields, limit_name: limit}
        content = self._post(encode_json(body, "A message"), deadline, stopped)
        try:
            return read_answer(json.loads(content), limit_name, limit) or None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise WhysoError(
                f"The server at {self._redacted_url} did not return a chat completion: {format_body(content)}"
            ) from error

    def _post(self, body: bytes, deadline: Deadline, stopped: threading.Event) -> bytes:
        """Return the body of the reply. urllib3's own retries could not be interrupted by `deadline` or `stopped`."""
        for attempt in range(self._retries + 1):
            deadline.raise_if_expired()
            remaining_seconds = max(deadline.get_remaining_seconds(), _MIN_TIMEOUT_SECONDS)
            timeout = min(self._timeout or _MAX_TIMEOUT_SECONDS, remaining_seconds)
            jitter = random.uniform(0.75, 1)
            delay = min(2**attempt / 2, _MAX_BACKOFF_SECONDS) * jitter
            try:
                response = self._connections.get().request(
                    "POST", self._endpoint, body=body, headers=self._headers, timeout=timeout, retries=False
                )
            except urllib3.exceptions.HTTPError as error:
                deadline.raise_if_expired()
                cause = str(error)
            else:
                if response.status == 200:
                    return response.data
                cause = f"HTTP {response.status}: {format_body(response.data)}"
                if response.status not in _RETRIED_STATUSES:
                    break
                delay = read_retry_delay(response.headers, delay)
            if attempt == self._retries or stopped.wait(min(delay, deadline.get_remaining_seconds())):
                break
        raise WhysoError(f"The server at {self._redacted_url} gave no answer: {cause}")


def _is_reusable(answer: str | None) -> bool:
    # The first release stored a tool call, a refusal or a truncated reply as blank text.
    return answer is None or bool(remove_reasoning(answer).strip())
