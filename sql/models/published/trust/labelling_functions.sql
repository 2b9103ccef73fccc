-- is_live marks the production model's rows: a model's id is the id of the run that fitted it.
select
    run_id,
    function_name,
    coverage,
    conflict,
    estimated_accuracy,
    coalesce(run_id = getvariable('model_id'), false) as is_live
from warehouse.history.labelling_functions
order by run_id, function_name
