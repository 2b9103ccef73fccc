-- `skill` is the evaluated task, and live_mcc is the MCC of the production model.
select
    run_id,
    label_source,
    skill,
    aspect_id,
    n_test,
    retrained_mcc,
    live_mcc,
    standard_error,
    is_clearly_worse
from warehouse.history.model_comparisons
order by run_id, label_source, skill, aspect_id
