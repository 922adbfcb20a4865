"""The private threadpoolctl APIs that `core/blas.py` uses."""

from concurrent.futures import ThreadPoolExecutor

import threadpoolctl

from whyso.core.blas import limit_blas_threads


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


def test_a_thread_other_than_the_first_caller_can_limit_blas():
    def get_limited_thread_counts():
        with limit_blas_threads():
            return get_blas_thread_counts()

    get_limited_thread_counts()  # loads SciPy's BLAS
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_limited_thread_counts).result() == {1}
        assert get_blas_thread_counts() == {2}
