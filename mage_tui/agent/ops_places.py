"""Finds where in the program an op was called, and for a backward op, where its forward op was."""

from __future__ import annotations

import bisect
import functools
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from . import native
from .ops_layers import Layers
from .stacks import HIDDEN, USER, role_of

MOST_NODES = 1 << 17
LIBRARY_LINE, USER_LINE, MODULE_CALL, ENGINE = range(4)
SILENT = (None, None)
KEPT_PLACE = "_mage_place"


class Place(NamedTuple):
    """As the fields of an Op."""

    file: str | None = None
    line: int | None = None
    user_file: str | None = None
    user_line: int | None = None
    layer: str | None = None
    module: str | None = None
    phase: str = "other"
    backward: str | None = None


class _Thread:
    """Each thread numbers its autograd nodes from 0. `places[i]` made those from `numbers[i]` up to the next."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.places: list[Place] = []
        self.latest = Place()
        self.is_autograds = False

    def has_passed(self, number: int) -> bool:
        return bool(self.numbers) and self.numbers[0] <= number < self.numbers[-1]

    def place_of(self, number: int) -> Place | None:
        at = bisect.bisect_right(self.numbers, number)
        # An op makes only a few nodes.
        return self.places[at - 1] if at and (at < len(self.numbers) or number - self.numbers[-1] < 64) else None


class Places:
    def __init__(self, torch: ModuleType) -> None:
        self._module_call = torch.nn.Module.__call__.__code__
        self._next_node = torch._C._autograd._get_sequence_nr
        self._running_node = torch._C._current_autograd_node
        self.is_grad_enabled = torch.is_grad_enabled
        self._layers = Layers()
        self._roles: dict[int, tuple[tuple[int | None, str | None], object]] = {}
        """By the code's address, with the weak reference that removes it. Dynamo frees a graph only with its code."""
        self._threads: dict[int, _Thread] = {}
        self.forward_thread: int | None = None

    def forget(self) -> None:
        """Nodes that were made unseen must not pass for those of the last op that was seen."""
        self._threads = {}

    def of_op(self, frame: FrameType | None) -> Place:
        identity, number = native.get_ident(), self._next_node()
        thread = self._threads.get(identity)
        # A new thread may have the identity of one that has ended.
        if thread is None or (thread.numbers and number < thread.numbers[-1]):
            thread = self._threads[identity] = _Thread()
        place, has_own_engine = self._of_stack(frame)
        node = self._running_node()
        if node is not None:
            thread.is_autograds = identity != self.forward_thread
            place = self._in_backward(thread, node, place, has_own_engine)
        else:
            self.forward_thread = identity
            if place.phase == "other" and thread.latest.phase == "forward" and self.is_grad_enabled():
                # The loss, between the model and the backward pass.
                place = place._replace(phase="forward")
        if place.phase == "backward" and node is not None and (making := self._threads.get(self.forward_thread or 0)):
            making.latest = place
        thread.latest = place
        if thread.numbers and thread.numbers[-1] == number:
            thread.places[-1] = place
        else:
            if len(thread.numbers) > MOST_NODES:
                del thread.numbers[: MOST_NODES // 2], thread.places[: MOST_NODES // 2]
            thread.places.append(place)
            thread.numbers.append(number)
        return place

    def _in_backward(self, thread: _Thread, node: Any, own: Place, has_own_engine: bool) -> Place:
        name, number = node.name(), node._sequence_nr()
        if number >> 63:
            # A parameter's gradient is accumulated as soon as the node that computes it has run.
            forward = thread.latest
        else:
            # A node does not say which thread made it. A pass that this thread began is of its own nodes.
            others = [each for each in list(self._threads.values()) if not each.is_autograds]
            # A thread that has not been seen to make that node, such as one that serves, may never do so.
            makers = [each for each in others if each.has_passed(number)] or others
            makers = [thread] if has_own_engine and thread.place_of(number) else makers
            found = {each.place_of(number) for each in makers} - {None}
            forward = (found.pop() if len(found) == 1 else None) or Place()
        if own.phase == "forward" and (own.layer is not None or self.is_grad_enabled()):
            user_line = own[2:4] if own.user_file else forward[2:4]
            return Place(*own[:2], *user_line, *(own[4:6] if own.layer else forward[4:6]), "recompute", name)
        return Place(*forward[:6], "backward", name)

    def _of_stack(self, frame: FrameType | None) -> tuple[Place, bool]:
        """Also tells whether the thread is inside a backward pass that it began. Frames beyond that do not count."""
        file = line = user_file = user_line = phase = None
        roles, has_engine = self._roles, False
        while frame is not None:
            code = frame.f_code
            known = roles.get(id(code))
            if known is None:
                known = roles[id(code)] = self._role_of(code), weakref.ref(code, functools.partial(roles.pop, id(code)))
            if (role := known[0]) is not SILENT:
                kind, own_phase = role
                if kind == ENGINE:
                    has_engine = True
                    break
                phase = phase or own_phase
                if kind == MODULE_CALL:
                    outer, has_engine = self._of_module_call(frame)
                    inner = (file, line) if file else outer[:2]
                    user = (user_file, user_line) if user_file else outer[2:4]
                    return Place._make((*inner, *user, *outer[4:6], phase or "other", None)), has_engine
                if kind is not None:
                    if file is None:
                        file, line = code.co_filename, frame.f_lineno
                    if kind == USER_LINE and user_file is None:
                        user_file, user_line = code.co_filename, frame.f_lineno
            frame = frame.f_back
        return Place(file, line, user_file, user_line, phase=phase or "other"), has_engine

    def _of_module_call(self, frame: FrameType) -> tuple[Place, bool]:
        """The stack from here out stays as it is while the call lasts, so the frame keeps what was read from it."""
        # Reading f_locals keeps them until the frame ends. This frame's never change.
        names = frame.f_locals
        known: tuple[Place, bool] | None = names.get(KEPT_PLACE)
        if known is None:
            layer = self._layer_of(names["self"], frame)
            outer, has_engine = self._of_stack(frame.f_back)
            known = names[KEPT_PLACE] = Place._make((*outer[:4], *(layer or outer[4:6]), "other", None)), has_engine
        return known

    def _role_of(self, code: CodeType) -> tuple[int | None, str | None]:
        owner, _, phase = role_of(code.co_filename, code.co_name)
        if code is self._module_call:
            return MODULE_CALL, phase
        if code.co_name == "_engine_run_backward":
            return ENGINE, phase
        if owner == HIDDEN:
            return (None, phase) if phase else SILENT
        return USER_LINE if owner == USER else LIBRARY_LINE, phase

    def _layer_of(self, module: Any, frame: FrameType) -> tuple[str, str] | None:
        if (known := self._layers.of(module)) is None and not _is_generated(module):
            self._layers.learn(reversed([each for each in self._modules_from(frame) if not _is_generated(each)]))
            return self._layers.of(module)
        return known

    def _modules_from(self, frame: FrameType | None) -> Iterator[Any]:
        while frame is not None:
            if frame.f_code is self._module_call:
                yield frame.f_locals["self"]
            frame = frame.f_back


def _is_generated(module: Any) -> bool:
    """Whether it is a graph that torch.compile has made of part of the program."""
    return type(module).__module__.startswith("torch.fx")
