-- Which aspect costs us the most stars this quarter?
select
    app_name, n_reviews,
    case
        when coverage = 'none' then 'not covered'
        when not has_enough_reviews then 'too few to tell'
        else if(cost_rank > 0, aspect_name, 'none')
    end as aspect,
    n_complaints, associated_stars_lost, associated_stars_lost_low, associated_stars_lost_high,
    period_start, coverage
from star_costs
where grain = 'quarter' and is_latest
qualify
    cost_rank <= 3
    or row_number() over (partition by app_id order by cost_rank, -n_complaints, aspect_id) = 1
order by app_name, cost_rank
