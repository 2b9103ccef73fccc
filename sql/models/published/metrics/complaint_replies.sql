-- n_reply_known counts the complaints for which has_reply is known: not every source has replies.
with counts as (
    select
        complaints.app_id,
        complaints.aspect_id,
        calendar.grain,
        calendar.period_start,
        count(complaints.has_reply) as n_reply_known,
        count(*) filter (where complaints.has_reply) as n_replied,
        median(complaints.hours_to_reply) as median_hours_to_reply,
        median(complaints.days_to_reply) as median_days_to_reply,
        median(complaints.days_unanswered) as median_days_unanswered
    from complaints
    inner join calendar on complaints.reviewed_at::date = calendar.day
    where calendar.grain in ('month', 'quarter', 'all', 'last_90_days')
    group by all
)

select
    app_id,
    aspect_counts.app_name,
    aspect_id,
    aspect_counts.aspect_name,
    grain,
    period_start,
    aspect_counts.n_complaints,
    zero_if_covered(counts.n_reply_known, aspect_counts.coverage) as n_reply_known,
    if(counts.n_reply_known = 0, null, zero_if_covered(counts.n_replied, aspect_counts.coverage))
        as n_replied,
    share(counts.n_replied, counts.n_reply_known) as reply_rate,
    share_low(counts.n_replied, counts.n_reply_known) as reply_rate_low,
    share_high(counts.n_replied, counts.n_reply_known) as reply_rate_high,
    counts.median_hours_to_reply,
    counts.median_days_to_reply,
    counts.median_days_unanswered,
    aspect_counts.coverage,
    aspect_counts.is_provisional,
    aspect_counts.is_latest
from aspect_counts
left join counts using (app_id, aspect_id, grain, period_start)
where
    aspect_counts.segment = 'all'
    and aspect_counts.kind = 'named'
    and grain in ('month', 'quarter', 'all', 'last_90_days')
order by grain, app_id, aspect_id, period_start
