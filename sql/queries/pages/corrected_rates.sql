-- The complaint rates corrected for the model's errors with a labelled random sample: the selected
-- app's if it has enough labels, otherwise those pooled over all apps, whose app_id is null.
select
    corrected_rates.*,
    aspects.is_fallback
from corrected_rates
inner join aspects using (aspect_id)
where
    corrected_rates.app_id is not distinct from (
        select any_value(app_rates.app_id) from corrected_rates as app_rates
        where app_rates.app_id = getvariable('app')
    )
order by aspects.is_fallback asc, corrected_rates.corrected_rate desc, aspect_id asc
