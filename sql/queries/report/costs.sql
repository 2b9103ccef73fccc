-- The three aspects associated with each app's most lost stars, per grain (period), each with a
-- quote. `clarity` favours quotes that are confident, negative, low-rated and near 80 characters.
with costs as (
    select * from star_costs
    -- A rank based on fewer than 5 complaints is unreliable.
    where grain in ('last_90_days', 'all') and cost_rank is not null and n_complaints >= 5
    qualify row_number() over (partition by app_id, grain order by cost_rank) <= 3
),

quotes as (
    select
        app_id,
        aspect_id,
        costs.grain,
        complaints.evidence,
        max(complaints.reviewed_at) as reviewed_at,
        arg_max(complaints.stars, (complaints.reviewed_at, complaints.review_id)) as stars,
        max(
            complaints.membership * (1 - coalesce(complaints.p_positive, 0))
            - abs(ln(length(complaints.evidence) / 80)) / 4
            - complaints.stars / 20
        ) as clarity
    from costs
    inner join complaints using (app_id, aspect_id)
    where complaints.reviewed_at >= costs.period_start and complaints.evidence != ''
    group by all
),

-- A clause about two aspects is quoted once.
distinct_quotes as (
    select * from quotes
    qualify row_number() over (
        partition by app_id, grain, evidence order by clarity desc, aspect_id asc
    ) = 1
),

best_quotes as (
    select * from distinct_quotes
    qualify row_number() over (
        partition by app_id, aspect_id, grain order by clarity desc, evidence asc
    ) = 1
)

select
    costs.*,
    if(best_quotes.evidence is null, null, best_quotes) as quote
from costs
left join best_quotes using (app_id, aspect_id, grain)
order by costs.cost_rank
