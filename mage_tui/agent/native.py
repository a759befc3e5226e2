"""Threads and sleep as they are at start-up, before gevent or eventlet can turn them into greenlets."""

from _thread import RLock, _local, allocate_lock, get_ident, get_native_id, start_new_thread
from time import sleep

__all__ = ["RLock", "_local", "allocate_lock", "get_ident", "get_native_id", "sleep", "start_new_thread"]
