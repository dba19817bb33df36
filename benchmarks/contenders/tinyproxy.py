from . import tunnels


class Contender(tunnels.Proxy):
    script = """
printf '%s\\n' 'Listen 127.0.0.1' 'Port {port}' 'LogLevel Critical' 'Timeout 60' >/tmp/tiny.conf
exec tinyproxy -d -c /tmp/tiny.conf
"""
