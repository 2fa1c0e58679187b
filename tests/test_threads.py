from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from napari_mrfseg.threads import single_blas_thread


def test_blas_limit_applies_on_a_worker_after_the_main_thread_has_used_it():
    def get_limited_thread_count():
        with single_blas_thread:
            return min(
                info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"
            )

    get_limited_thread_count()
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_limited_thread_count).result() == 1
