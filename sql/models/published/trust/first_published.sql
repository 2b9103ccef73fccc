-- `snapshots` has each month's counts as they were first published, and `months` the current ones.
with months as (
    select * from aspect_sentiment
    where grain = 'month'
)

select
    app_id,
    apps.app_name,
    aspect_id,
    snapshots.aspect_name,
    snapshots.kind,
    period_start,
    snapshots.run_id,
    snapshots.n_reviews,
    snapshots.n_read,
    snapshots.n_mentions,
    snapshots.n_complaints,
    share(snapshots.n_complaints, snapshots.n_read) as complaint_rate,
    share_low(snapshots.n_complaints, snapshots.n_read) as complaint_rate_low,
    share_high(snapshots.n_complaints, snapshots.n_read) as complaint_rate_high,
    months.n_reviews as current_n_reviews,
    months.n_complaints as current_n_complaints,
    months.complaint_rate as current_complaint_rate
from warehouse.history.first_published as snapshots
inner join apps using (app_id)
left join months using (app_id, aspect_id, period_start)
where period_start <= getvariable('as_of')
order by app_id, aspect_id, period_start
