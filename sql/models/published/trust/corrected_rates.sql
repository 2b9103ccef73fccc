-- sampled_until is the date of the newest review when the last labelling sample was taken.
with corrections as (select * from warehouse.staging.corrected_rates),

counts as (
    select
        corrections.app_id,
        aspect_id,
        sum(days.n_read) as n_read,
        sum(days.n_complaints) as n_complaints
    from corrections
    inner join aspect_sentiment as days using (aspect_id)
    where
        days.grain = 'day'
        and days.period_start <= corrections.sampled_until
        and days.app_id = coalesce(corrections.app_id, days.app_id)
    group by all
)

select
    corrections.app_id,
    coalesce(apps.app_name, '(all)') as app_name,
    corrections.aspect_id,
    aspects.aspect_name,
    corrections.sampled_until,
    counts.n_read::integer as n_read,
    corrections.n_labelled,
    share(counts.n_complaints, counts.n_read) as complaint_rate,
    corrections.corrected_rate,
    corrections.corrected_rate_low,
    corrections.corrected_rate_high,
    corrections.n_labels_to_halve
from corrections
inner join counts
    on
        corrections.app_id is not distinct from counts.app_id
        and corrections.aspect_id = counts.aspect_id
inner join aspects on corrections.aspect_id = aspects.aspect_id
left join apps on corrections.app_id = apps.app_id
order by corrections.app_id nulls first, corrections.aspect_id
