-- is_live marks the production model's rows: a model's id is the id of the run that fitted it.
select
    run_id,
    aspect_id,
    event,
    related_aspect_id,
    coalesce(run_id = getvariable('model_id'), false) as is_live
from warehouse.history.topic_events
order by run_id, aspect_id, event
