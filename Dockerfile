ARG PYTHON_VERSION=3.13
FROM python:${PYTHON_VERSION}-slim

# The heartbeat asks git for the project's files. Docker Desktop shows a mount as root's, which git would refuse.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory /project

COPY pyproject.toml constraints.txt README.md /opt/source/
COPY templates /opt/source/templates
COPY keysarium_worker /opt/source/keysarium_worker
RUN python -m pip install --no-cache-dir --constraint /opt/source/constraints.txt '/opt/source[cluster]'

# The container runs under the id of the project's owner, which has no passwd entry here. So the home is open to any
# id, and USER and LOGNAME answer programs that ask for a name.
RUN mkdir --parents /project /home/keysarium && chmod 1777 /home/keysarium
ENV HOME=/home/keysarium USER=keysarium LOGNAME=keysarium KEYSARIUM_PROJECT=/project
USER 1000:1000
WORKDIR /project

CMD ["keysarium-worker", "serve", "--stop-workers"]
