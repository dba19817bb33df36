import select
import socket
import threading
from unittest.mock import Mock

from sandboxd.guest.system.loop import EpollLoop


def test_two_threads_add_the_reader_and_the_writer_of_one_socket(monkeypatch):
    with select.epoll() as epoll, socket.socket(socket.AF_UNIX) as sock:
        spy = Mock(wraps=epoll)
        monkeypatch.setattr(select, "epoll", lambda: spy)
        loop = EpollLoop()
        failures = []
        monkeypatch.setattr(threading, "excepthook", failures.append)
        other = threading.Thread(target=loop.add_writer, args=(sock.fileno(), print))

        def register_late(fd, mask):
            other.start()
            other.join(0.2)
            epoll.register(fd, mask)

        spy.register = register_late
        loop.add_reader(sock.fileno(), print)
        other.join()
        assert failures == []
        assert [events & select.EPOLLOUT for _, events in epoll.poll(0)] == [select.EPOLLOUT]
