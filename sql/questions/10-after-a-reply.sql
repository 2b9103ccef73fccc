-- Do people raise their rating after a reply?
select
    app_name, is_after_reply, n_edits, n_raised, raised_share, raised_share_low, raised_share_high,
    mean_star_change,
    case
        when n_edits is null then 'the source does not give replies'
        when not has_enough_edits then 'too few to tell'
    end as caution
from reply_outcomes
order by app_name asc, is_after_reply desc
