import gc
import os
from unittest.mock import Mock

import pytest

from sandboxd.guest.commands.interpreter import Interpreter
from sandboxd.guest.link.connection import Refused


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_kernel_that_may_not_start_leaves_no_descriptor_open():
    def refuse(*_):
        raise Refused("conflict", "The sandbox is far over its disk limit.")

    supervisor = Mock(start_helper=refuse, find_or_make_room=lambda *_: None)
    python = Interpreter(Mock(), supervisor)
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        with pytest.raises(Refused):
            python.start(id="a", code="1", timeout=None, max_output=100, reader=None)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) < before + 10
