-- is_live marks the production model's rows: a model's id is the id of the run that fitted it.
select
    run_id,
    k,
    n_replicates,
    coalesce(run_id = getvariable('model_id'), false) as is_live
from warehouse.history.k_distribution
order by run_id, k
