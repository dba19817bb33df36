"""The proxy that every connection from a sandbox goes through.

server.py leads each connection through these steps:

1. Read    server.py finds the host and port that the client wants.
2. Decide  gate.py allows or refuses it, or holds it for a person, and records the decision.
3. Dial    dialler.py connects to the server, through upstream.py if there is another proxy.
4. Relay   tunnel.py checks the client's first bytes, and then passes bytes on unread. TLS is not
           opened. plain_http.py checks and forwards unencrypted requests one by one.

The steps share:

first_bytes.py  Parsers for a CONNECT request and a TLS ClientHello.
refusal.py      The exception that ends a connection, and how its client is told.
requester.py    The sandbox's end of a connection, and reports to the command that made it.
"""
