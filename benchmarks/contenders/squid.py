from . import tunnels


class Contender(tunnels.Proxy):
    script = """
printf '%s\\n' 'http_port 127.0.0.1:{port}' 'http_access allow localhost' 'cache deny all' \\
  'access_log none' 'pinger_enable off' 'dns_nameservers 127.0.0.1' >/tmp/squid.conf
exec squid -N -f /tmp/squid.conf
"""
