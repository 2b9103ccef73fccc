-- Evaluation metrics of each model against labelled reviews.
-- is_live marks the latest evaluation of the production model. runs.position is the run number.
select
    run_id,
    scores.model_id,
    scores.label_source,
    scores.n_reviews,
    scores.precision,
    scores.recall,
    scores.f1,
    scores.f1_low,
    scores.f1_high,
    coalesce(
        scores.model_id = getvariable('model_id')
        and runs.position = max(runs.position) over (partition by scores.model_id),
        false
    ) as is_live
from warehouse.history.model_scores as scores
inner join warehouse.main.runs using (run_id)
order by runs.position, scores.label_source
