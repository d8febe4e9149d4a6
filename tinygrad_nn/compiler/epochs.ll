; The loop around a compiled step.
;
; Runs up to %steps steps from a given row of a given epoch, adding each batch's loss, weighted by
; its rows, to totals[epoch]. Stops after an epoch whose mean is at most %stop_at. Returns the
; number of steps taken, or -1 at a loss that is not finite.
define i64 @run(ptr %full, ptr %full_table, ptr %last, ptr %last_table, ptr %orders,
                i64 %order_stride, i64 %rows, i64 %batch, i64 %first_epoch, i64 %first_offset,
                i64 %steps, ptr %totals, ptr %settings, ptr %dial, double %stop_at) nounwind {
entry:
  %row_count = sitofp i64 %rows to double
  br label %epoch_start
epoch_start:
  %epoch = phi i64 [%first_epoch, %entry], [%next_epoch, %epoch_end]
  %start = phi i64 [%first_offset, %entry], [0, %epoch_end]
  %before = phi i64 [0, %entry], [%taken, %epoch_end]
  %order_at = mul i64 %epoch, %order_stride
  %order = getelementptr i8, ptr %orders, i64 %order_at
  %setting_at = getelementptr double, ptr %settings, i64 %epoch
  %setting = load double, ptr %setting_at
  store double %setting, ptr %dial
  %total_at = getelementptr double, ptr %totals, i64 %epoch
  %so_far = load double, ptr %total_at
  br label %step
step:
  %offset = phi i64 [%start, %epoch_start], [%next_offset, %stepped]
  %done = phi i64 [%before, %epoch_start], [%taken, %stepped]
  %total = phi double [%so_far, %epoch_start], [%new_total, %stepped]
  %left = sub i64 %rows, %offset
  %short = icmp slt i64 %left, %batch
  %size = select i1 %short, i64 %left, i64 %batch
  %code = select i1 %short, ptr %last, ptr %full
  %table = select i1 %short, ptr %last_table, ptr %full_table
  %batch_rows = getelementptr i64, ptr %order, i64 %offset
  %loss = call double %code(ptr %table, ptr %batch_rows)
  %magnitude = call double @llvm.fabs.f64(double %loss)
  %finite = fcmp olt double %magnitude, 0x7FF0000000000000
  br i1 %finite, label %stepped, label %failed
stepped:
  %share = sitofp i64 %size to double
  %part = fmul double %loss, %share
  %new_total = fadd double %total, %part
  %taken = add i64 %done, 1
  %next_offset = add i64 %offset, %size
  %more_steps = icmp slt i64 %taken, %steps
  %more_rows = icmp slt i64 %next_offset, %rows
  %go_on = and i1 %more_steps, %more_rows
  br i1 %go_on, label %step, label %epoch_end
epoch_end:
  store double %new_total, ptr %total_at
  %next_epoch = add i64 %epoch, 1
  %mean = fdiv double %new_total, %row_count
  %above = fcmp ogt double %mean, %stop_at
  %again = and i1 %more_steps, %above
  br i1 %again, label %epoch_start, label %finished
finished:
  ret i64 %taken
failed:
  ret i64 -1
}

declare double @llvm.fabs.f64(double)
