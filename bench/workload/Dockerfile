# The context is a directory that holds a static build of this program.
FROM scratch
COPY workload /workload
ENTRYPOINT ["/workload"]
