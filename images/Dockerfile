# BASE is any Debian 12 image: a registry's, or one that mmdebstrap made on this host.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash-completion bzip2 ca-certificates curl file git iproute2 jq less make nano nftables \
      nodejs npm openssh-client patch procps python-is-python3 python3 python3-pip python3-venv \
      ripgrep sqlite3 tree unzip vim wget xz-utils zip \
 && apt-get clean && rm -rf /var/lib/apt/lists/*

# Without Debian's marker file, pip falls back to ~/.local, which is among the working files.
# The host's CA bundle lets pip reach a company's mirror; sandboxes do not trust it.
ARG PIP_INDEX_URL
COPY requirements.txt host-ca.crt /tmp/build/
RUN rm /usr/lib/python3*/EXTERNALLY-MANAGED \
 && cat /etc/ssl/certs/ca-certificates.crt >> /tmp/build/host-ca.crt \
 && pip install --no-cache-dir --progress-bar off --root-user-action ignore \
      --cert /tmp/build/host-ca.crt -r /tmp/build/requirements.txt \
 && rm -rf /tmp/build

RUN useradd --uid 1000 --create-home --shell /bin/bash user \
 && find / -xdev -type f -perm /6000 -exec chmod a-s {} +

# PATH stays free of anything that the user can write: it finds the guest's own python3.
ENV LANG=C.UTF-8 MPLBACKEND=Agg NPM_CONFIG_PREFIX=/home/user/.local \
    NPM_CONFIG_UPDATE_NOTIFIER=false PIP_DISABLE_PIP_VERSION_CHECK=1

# These outlast the 60 s for which a connection is held while a person decides.
ENV PIP_DEFAULT_TIMEOUT=90 UV_HTTP_TIMEOUT=90 UV_HTTP_CONNECT_TIMEOUT=90 \
    POETRY_REQUESTS_TIMEOUT=90 HF_HUB_ETAG_TIMEOUT=90 HF_HUB_DOWNLOAD_TIMEOUT=90 \
    CARGO_HTTP_TIMEOUT=90 YARN_NETWORK_TIMEOUT=90000
RUN printf 'Acquire::%s::Timeout "90";\n' http https > /etc/apt/apt.conf.d/90sandboxd

WORKDIR /home/user
CMD ["bash"]
