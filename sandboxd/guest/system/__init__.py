"""The guest's use of Linux: processes, privileges, cgroups and epoll."""
