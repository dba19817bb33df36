"""Records behave as frozen dataclasses do."""

import copy
import pickle
from dataclasses import FrozenInstanceError, asdict, replace

import pytest

from sandboxd.protocol.records import Chunk, Page, Skip

CHUNK = Chunk("stdout", b"a", 0, lead=b"hidden")


def test_a_record_cannot_be_changed():
    for name in ("data", "skipped", "unknown"):
        with pytest.raises(FrozenInstanceError):
            setattr(CHUNK, name, 1)
    with pytest.raises(FrozenInstanceError):
        del CHUNK.data


def test_records_are_compared_by_their_class_and_fields():
    copies = [replace(CHUNK), copy.deepcopy(CHUNK), pickle.loads(pickle.dumps(CHUNK))]
    assert {CHUNK, *copies} == {Chunk(**asdict(CHUNK))}
    assert replace(CHUNK, offset=1) != CHUNK != Skip("stdout", 0)
    assert Page[int]([1]) == Page([1])


def test_repr_leaves_out_hidden_fields():
    assert repr(CHUNK) == "Chunk(stream='stdout', data=b'a', offset=0, skipped=0)"
