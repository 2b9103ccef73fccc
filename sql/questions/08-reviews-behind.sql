-- Show me the reviews behind this number: here, the costliest aspect of any app this quarter.
with costliest_aspect as (
    select app_id, aspect_id, period_start from star_costs
    where grain = 'quarter' and is_latest and cost_rank = 1
    order by associated_stars_lost_low desc, app_id asc limit 1
)

select app_name, aspect_name, reviewed_at, stars, evidence, text, review_id
from complaints inner join costliest_aspect using (app_id, aspect_id)
where reviewed_at >= period_start
order by reviewed_at desc, review_id asc
