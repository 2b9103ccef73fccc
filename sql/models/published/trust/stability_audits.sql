-- is_live marks the production model's rows: a model's id is the id of the run that fitted it.
-- k is the number of topics in use, and k_support the fraction of replicates that chose it.
select
    run_id,
    substrate,
    n_clauses,
    n_replicates,
    k,
    k_mode,
    k_min,
    k_max,
    is_mode_at_edge,
    i_stab,
    i_stab_low,
    i_stab_high,
    k_support,
    aspect_stability,
    coverage,
    coalesce(run_id = getvariable('model_id'), false) as is_live
from warehouse.history.stability_audits
order by run_id, substrate
