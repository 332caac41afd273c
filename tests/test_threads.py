import pytest
import torch
from threadpoolctl import threadpool_info

from recbole_mindsim.core.threads import limited_to, only_compiled_code_on_threads, threads_for


def test_small_work_gets_one_thread_and_none_gets_more_than_torch_has():
    with limited_to(4):
        assert [threads_for(count, 64) for count in (0, 127, 128, 255, 10_000)] == [1, 1, 2, 3, 4]


def test_a_limit_holds_for_every_library_and_ends_even_after_an_error():
    with limited_to(2):
        with pytest.raises(KeyError), limited_to(1):
            assert {torch.get_num_threads(), *(library["num_threads"] for library in threadpool_info())} == {
                1
            }
            raise KeyError
        assert torch.get_num_threads() == 2


def test_compiled_code_can_take_torchs_threads_for_a_while():
    with limited_to(3):
        with only_compiled_code_on_threads():
            assert (torch.get_num_threads(), threads_for(1000, 1)) == (1, 3)
        with limited_to(2):
            assert threads_for(1000, 1) == 2
