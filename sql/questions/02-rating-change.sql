-- Why did the rating change in the last full month?
with last_month as (
    select * from rating_changes
    where grain = 'month' and not is_provisional
    qualify period_start = max(period_start) over ()
)

select
    app_name, period_start, rating_change, aspect_name, previous_n_complaints, n_complaints,
    associated_change, associated_change_low, associated_change_high,
    coalesce(verdict, 'not covered') as verdict, rising_problems
from apps left join last_month using (app_id, app_name)
qualify
    row_number() over (partition by app_id order by -abs(associated_change), aspect_id)
    <= if(rating_change is null, 1, 3)
order by app_name, -abs(associated_change)
