# Trimtab's image, which `make image` builds. The context is the image's whole
# file system: the static binary, and the CA certificates that notifications need.
#
# There is no HEALTHCHECK here, because each daemon has its own port, and Swarm
# would kill a task that is asked on the wrong one. compose.yml has a check.
FROM scratch
COPY . /
ENV PATH=/
ENTRYPOINT ["/trimtab"]
