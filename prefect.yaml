# `softabsa up` registers these deployments. To use an external server, run in a checkout:
#   prefect work-pool create softabsa --type process
#   prefect deploy --all
#   prefect work-queue set-concurrency-limit default 1 --pool softabsa
#   prefect worker start --pool softabsa
name: softabsa

# The worker imports the installed package, and finds its data through SOFTABSA_HOME.
pull: []

definitions:
  shared: &shared
    tags: [softabsa]
    work_pool: {name: softabsa}
    # Queue a run when the slot is taken: cancelling it would let a crashed run block the next one.
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}

deployments:
  - <<: *shared
    name: nightly
    entrypoint: flows.nightly.nightly
    schedules:
      - {cron: "0 2 * * *", timezone: Africa/Accra}

  - <<: *shared
    name: weekly
    entrypoint: flows.deep_scan.deep_scan
    parameters: {min_days_apart: 3}
    schedules:
      - {cron: "0 20 * * sat", timezone: Africa/Accra}

  - <<: *shared
    name: twice-daily
    entrypoint: flows.freshness.freshness
    # A separate queue, so that it never waits behind a hung nightly run.
    work_pool: {name: softabsa, work_queue_name: checks}
    schedules:
      - {cron: "0 7,15 * * *", timezone: Africa/Accra}

  - <<: *shared
    name: monday
    entrypoint: flows.digest.digest
    work_pool: {name: softabsa, work_queue_name: checks}
    schedules:
      - {cron: "30 7 * * mon", timezone: Africa/Accra}
