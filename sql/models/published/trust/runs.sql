-- The current run has not yet stored its status and end time, so they come from session variables.
-- is_released is true for a run whose release was published, and so never for an as-of run.
with all_runs as (
    select
        * replace (
            if(run_id = getvariable('run_id'), getvariable('status'), status) as status,
            if(run_id = getvariable('run_id'), getvariable('finished_at'), finished_at)
                as finished_at
        ),
        run_id = getvariable('run_id') as is_current
    from warehouse.main.runs
),

-- A run's trust checks are stored worst first, so position 1 determines its trust level.
worst_checks as (
    select
        run_id,
        trust,
        if(
            trust = 'good',
            'The reviews are up to date for every app, and the model passes its checks.',
            reason || ' ' || advice
        ) as trust_reason
    from warehouse.history.trust_checks
    where position = 1
)

select
    run_id,
    all_runs.position as run_number,
    all_runs.started_at,
    all_runs.finished_at,
    all_runs.as_of,
    all_runs.status,
    worst_checks.trust,
    worst_checks.trust_reason,
    all_runs.is_current,
    all_runs.is_released or (all_runs.is_current and getvariable('is_released')) as is_released,
    all_runs.message,
    all_runs.model_id,
    all_runs.is_current and exists (
        select 1 from warehouse.main.pinned_model as pins
        where pins.model_id = all_runs.model_id
    ) as is_model_pinned,
    all_runs.input_fingerprint,
    all_runs.settings_fingerprint,
    all_runs.n_reviews,
    all_runs.n_fitted_reviews,
    releases.replaced_run_id,
    releases.n_unchanged_reviews,
    releases.n_restated_reviews,
    share(releases.n_restated_reviews, releases.n_unchanged_reviews) as restated_share
from all_runs
left join warehouse.history.releases using (run_id)
left join worst_checks using (run_id)
order by all_runs.position
