# Prometheus recording rules for memory use, without the caches that the kernel can drop. See docs/memory.md.
#
# They read /metrics/cadvisor, whatever its job is called: `id` tells its series from those of /metrics/resource, and
# `max` keeps a node that is scraped twice from counting twice.
groups:
  - name: plimsoll-memory
    rules:
      - record: namespace_pod_container:container_memory_working_set_bytes:max
        expr: max by (cluster, namespace, pod, container) (container_memory_working_set_bytes{id!="", container!=""})

      # A pod's own cgroup also holds its sandbox, and what ended containers left in memory volumes.
      - record: namespace_pod:container_memory_working_set_bytes:max
        expr: max by (cluster, namespace, pod) (container_memory_working_set_bytes{id!="", pod!="", image=""})

      - record: namespace:container_memory_working_set_bytes:sum
        expr: sum by (cluster, namespace) (namespace_pod:container_memory_working_set_bytes:max)

      - record: instance:container_memory_working_set_bytes:max
        expr: max by (cluster, node, instance) (container_memory_working_set_bytes{id="/"})

      - record: namespace_pod:container_memory_reclaimable_bytes:max
        expr: |
          max by (cluster, namespace, pod) (
            container_memory_reclaimable_cache_bytes{pod!="", image=""}
            + container_memory_reclaimable_slab_bytes{pod!="", image=""}
          )

      # Near 1, the container is close to an OOM kill. Only containers with a memory limit have this series.
      - record: namespace_pod_container:container_memory_working_set_per_limit:ratio
        expr: |
          namespace_pod_container:container_memory_working_set_bytes:max
          / max by (cluster, namespace, pod, container) (container_spec_memory_limit_bytes{container!=""} > 0)
