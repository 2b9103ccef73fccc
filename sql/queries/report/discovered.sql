-- One row per discovered aspect mentioned in the last 90 days, with its counts over all apps.
with counts as (
    select
        aspect_id,
        count(*) as n_mentions,
        count(*) filter (where is_complaint) as n_complaints
    from review_aspects
    where reviewed_at::date > (select max(apps.last_reviewed_at)::date - 90 from apps)
    group by aspect_id
)

select
    aspect_id,
    aspects.aspect_name,
    aspects.top_terms,
    aspects.stability,
    counts.n_mentions,
    counts.n_complaints,
    share(counts.n_complaints, counts.n_mentions) as negative_share,
    share_low(counts.n_complaints, counts.n_mentions) as negative_share_low,
    share_high(counts.n_complaints, counts.n_mentions) as negative_share_high
from aspects
inner join counts using (aspect_id)
where aspects.kind = 'discovered'
order by counts.n_complaints desc, aspect_id asc
