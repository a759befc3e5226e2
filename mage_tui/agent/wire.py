"""The format that the agent and collector.c send to the recorder.

A stream of frames, each a HEADER (payload size, type) and a payload, little-endian. The first is HELLO or RESUME.
Anything new from the agent is an EVENT, unless it is sent for each launch and so needs a binary frame of its own.
All moments are CLOCK_MONOTONIC nanoseconds.
"""

import struct

VERSION = 1
HEADER = struct.Struct("<II")

COLLECTOR, AGENT = 1, 2

HELLO = 1
HELLO_FIELDS = struct.Struct("<III")  # version, role, pid
NOTE = 2  # UTF-8 text for the user
DROPPED = 3  # a NUMBER of launches, and perhaps the MOMENTS between which they ran
NUMBER = struct.Struct("<q")
MOMENTS = struct.Struct("<qq")
STARTED = 4  # CUPTI is recording; its version
DEVICE = 5
DEVICE_FIELDS = struct.Struct("<iiii16s96s")  # ordinal, major, minor, SM count, UUID, name
NAME = 6
NAME_ID = struct.Struct("<I")  # then the name
ACTIVITY = 7  # one CUPTI buffer: a SPAN, then records
SPAN = struct.Struct("<qqq")  # thread (0: any), when the buffer was requested, when it came back
REQUEST = 8  # CUPTI asked for a buffer, which ends the thread's previous one
REQUEST_FIELDS = struct.Struct("<qq")  # thread or one of the next two, moment
NO_REQUEST_YET, ALL_BUFFERS_CLOSED = -1, -2
DRAINED = 9  # a NUMBER: the sender has sent all that it had at this moment. It holds until a REQUEST or a TIMED.
L2_SIZE = 10
L2_SIZE_FIELDS = struct.Struct("<ii")  # ordinal, bytes
PENDING = 11  # like ACTIVITY: a copy of a buffer that CUPTI still holds. One with no records voids all earlier copies.
STREAM = 12  # a NUMBER that no other stream has. It follows HELLO.
GAP = 13  # MOMENTS, then the cause. One that ends at 0 is open, until the next with that cause.
SENDER = 14  # a NUMBER: the thread that connects again if the program closes the socket, or 0 for none
RESUME = 15  # a stream's NUMBER. What follows carries on from the last byte that its earlier connection took.
RANGE_DOMAIN = 16  # a NAME_ID, then the NVTX domain in which it first named a range
WINDOW = 17  # one of the next six, its moment, its number, whether it is between steps, and then counts or -1: the
# process's steps so far, the median of those since the last edge, and its allocations so far
WINDOW_FIELDS = struct.Struct("<7q")
EDGE_START, EDGE_WAS_OPEN = 0, 1  # The first: the process starts with a pause, or has been recorded whole so far.
EDGE_BASELINE = 2  # CUPTI is about to be enabled for the first time.
EDGE_OPEN, EDGE_CLOSE = 3, 4  # A mark with the edge's number follows. Only the launches between the two are kept.
EDGE_PROGRESS, EDGE_DISABLED = 5, 6  # Only counts; and all of a window's buffers have been sent.
PROFILER_RANGE = "cudaProfilerStart"  # The name of the range from that call to cudaProfilerStop.

EVENT = 20  # its kind, a line feed, then JSON. recorder/agent_events.py lists the kinds.
LOG = 22  # a thread's NUMBER, then a pair of them for each launch: what it was, and the moment that it returned
# What it was: a call's id, 0 for a launch that ran nothing, or for a cache flush, minus the time that the call took.
DOUBTFUL = 1 << 40  # added to the id of a launch that a signal handler cut short, which may not have been made
WATERMARK = 23  # a NUMBER: every log entry before this moment has been sent
TIMED = 24  # launches that the agent timed itself
TIMED_FIELDS = struct.Struct("<qqqqq")  # call, start, duration, device ordinal (-1: the interpreter), whether tuning
TUNING = 25
TUNING_FIELDS = struct.Struct("<qqq")  # thread, moment, whether a trial begins or ends
OP = 26  # OP_FIELDS, then the words of its arguments and of its results
OP_FIELDS = struct.Struct("<IIIII")  # its id, those of its schema and its place, flags, and the size of its arguments
ALLOWS_TF32, HAS_RAISED, TOO_MANY_SHAPES = 1, 2, 4
WORD_NONE, WORD_INT, WORD_BOOL, WORD_DOUBLE, WORD_LIST, WORD_TENSOR = range(6)
# Each value is one of these as a NUMBER, and then: an int or a bool; whether a double is not 0; a list's length and
# items; or a tensor's ScalarType, whether it is on a GPU and dense, the first tensor of the call that starts at the
# same address, its rank, sizes and strides.
RANGE = 31  # where there is no collector: RANGE_FIELDS, then the name
RANGE_FIELDS = struct.Struct("<qq")  # when it began and ended
VERSIONS = 32  # lines of NAME=VERSION. It needs no HELLO before it.

# An armed process listens on the abstract socket "mage-tui/<inode of its pid namespace>/<pid>". A request is five
# texts, each ending in a NUL: the collector's file name, the recorder's socket, candidates for libcupti, and Python to
# run on attaching and on leaving. The reply is one byte.
ATTACHED, IS_RECORDED, OTHER_VERSION, OTHER_OWNER, HAS_FAILED = b"y", b"b", b"v", b"o", b"f"


def unsent_path(socket_path: str, number: int) -> str:
    """Where a sender that cannot wait leaves a copy of what the socket has not taken, for the recorder to read once
    the connection has closed: a NUMBER, which is the offset in the stream, and then the stream from there on."""
    return f"{socket_path}.{number}"


def frame(kind: int, payload: bytes) -> bytes:
    return HEADER.pack(len(payload), kind) + payload
