ARG BASE
FROM ${BASE}
ARG PIP_INDEX_URL
COPY host-ca.crt /tmp/
RUN cat /etc/ssl/certs/ca-certificates.crt >> /tmp/host-ca.crt \
 && pip install --no-cache-dir --root-user-action ignore --cert /tmp/host-ca.crt \
      swe-rex==1.4.0 aiohttp
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      nginx-light squid tinyproxy-bin
CMD ["sleep", "infinity"]
