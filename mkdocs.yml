site_name: ykshim
# `make docs` gathers the pages and the files that they link to here, laid out as in the repository.
docs_dir: build/pages
site_dir: build/site
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

nav:
  - Overview: README.md
  - docs/tutorial.md
  - Submitting jobs:
      - docs/guides/run-a-job.md
      - docs/guides/frameworks.md
      - docs/guides/time-limits.md
      - docs/guides/why-a-job-waits.md
  - Running a cluster:
      - docs/guides/install.md
      - docs/guides/move-from-yunikorn.md
      - docs/guides/beside-kube-scheduler.md
      - docs/guides/quotas.md
      - docs/guides/nvidia-gpus.md
      - docs/guides/autoscaling.md
      - docs/guides/maintenance.md
      - docs/guides/monitoring.md
      - docs/guides/simulate.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/queues.md
      - docs/reference/placement.md
      - docs/reference/gangs.md
      - docs/reference/reservations.md
      - docs/reference/preemption.md
      - docs/reference/devices.md
      - docs/reference/selectors.md
      - docs/reference/node-groups.md
      - docs/reference/http-api.md
      - docs/reference/metrics.md
      - docs/reference/grpc.md
      - docs/reference/webhook.md
      - docs/reference/security.md
      - docs/reference/sandbox.md
      - docs/reference/quality.md
      - docs/reference/performance.md
      - docs/reference/compatibility.md
      - CHANGELOG.md
  - Internals:
      - docs/internals/architecture.md
      - docs/internals/binding.md
      - docs/internals/reliability.md
      - docs/internals/state-machines.md
      - docs/internals/journal.md
      - CONTRIBUTING.md
