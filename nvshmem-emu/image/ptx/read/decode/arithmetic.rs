//! Computations: those of the table, and those that take several steps.

use super::super::super::code::{Form, Op, Operand, Type};
use super::super::super::compute::{self, Opcode, Row};
use super::builder::{Decoder, Outcome, Problem};
use super::operand::Argument;

/// The type of an operand by its letter in the table, and whether its register may be wider.
fn operand_type(letter: u8, form: &Form) -> (Type, bool) {
    let ty = match letter.to_ascii_lowercase() {
        b't' => form.ty,
        b'f' => form.from,
        b'w' => Type { bits: 2 * form.ty.bits, ..form.ty },
        b'p' => Type::PREDICATE,
        _ => Type::U32,
    };
    (ty, letter.is_ascii_uppercase())
}

fn find(opcode: &Opcode) -> Outcome<(&'static Row, Form)> {
    compute::find(opcode).ok_or(Problem::Unsupported)
}

impl<'a> Decoder<'a> {
    pub fn compute(&mut self, opcode: &Opcode) -> Outcome {
        let (row, form) = find(opcode)?;
        let count = row.operands.len();
        let arguments =
            self.between(count, count + usize::from(matches!(opcode.name, "min" | "max")))?;
        // Later GPUs take the least or the greatest of three.
        if arguments.len() > count {
            return Err(Problem::Unsupported);
        }
        let (ty, wider) = operand_type(row.operands.as_bytes()[0], &form);
        let output = self.output(&arguments[0], ty, wider)?;
        self.calculate(row, form, output, &arguments[1..])
    }

    fn calculate(&mut self, row: &Row, form: Form, output: Operand, from: &[Argument]) -> Outcome {
        let mut inputs = Vec::new();
        for (argument, letter) in from.iter().zip(row.operands.bytes().skip(1)) {
            let (ty, wider) = operand_type(letter, &form);
            inputs.push(self.input(argument, ty, wider)?);
        }
        self.emit(Op::Compute(row.calculation, form), &[output], &inputs);
        Ok(())
    }

    /// `mov`, which also packs and unpacks.
    pub fn move_bits(&mut self, mut opcode: Opcode) -> Outcome {
        let (length, ty) = (opcode.take_length(), opcode.take_type()?);
        opcode.finish(&[])?;
        let [to, from] = self.exactly()?;
        let (to, from, bits) = (to.parts(), from.parts(), length * usize::from(ty.bits));
        let fits = |parts: usize| parts.is_power_of_two() && (1..=64).contains(&(bits / parts));
        if !fits(to.len()) || !fits(from.len()) {
            return self.malformed(format_args!("{bits} bits cannot be cut into these parts"));
        }
        let part = |parts| if parts == length { ty } else { Type::unsigned((bits / parts) as u8) };
        let (to_type, from_type) = (part(to.len()), part(from.len()));
        let mut inputs = Vec::new();
        for argument in from {
            let input = self.source(argument, from_type)?;
            // A destination may also be a source.
            inputs.push(if to.len() > 1 { self.apply("mov.b64", 64, &[input]) } else { input });
        }
        for (index, argument) in to.iter().enumerate() {
            let first = index * from.len() / to.len();
            let mut value = inputs[first];
            for next in 1..from.len() / to.len() {
                let shift = self.constant(next as u64 * u64::from(from_type.bits));
                let shifted = self.apply("shl.b64", 64, &[inputs[first + next], shift]);
                value = self.apply("or.b64", 64, &[value, shifted]);
            }
            let output = self.destination(argument, to_type)?;
            match index * usize::from(to_type.bits) % usize::from(from_type.bits) {
                0 => self.assign(output, value),
                shift => {
                    let shift = self.constant(shift as u64);
                    self.step("shr.u64", output, &[value, shift]);
                }
            }
        }
        Ok(())
    }

    /// `set` and `setp`, which may combine a comparison with a predicate.
    pub fn compare(&mut self, mut opcode: Opcode<'a>) -> Outcome {
        let logic = opcode.take_one(&[("and", "and.b64"), ("or", "or.b64"), ("xor", "xor.b64")]);
        let to_predicates = opcode.name == "setp";
        let halves = to_predicates && opcode.words.iter().any(|word| word.ends_with("x2"));
        if halves {
            opcode.name = "set";
            opcode.words.insert(0, "u32");
        }
        let (row, form) = find(&opcode)?;
        let count = 3 + usize::from(logic.is_some());
        let arguments = self.between(count, count)?;
        let [first, second] = arguments[0].sides();
        let ty = if to_predicates { Type::PREDICATE } else { form.ty };
        let outputs = [self.destination(first, ty)?, self.destination(second, ty)?];
        if logic.is_none() && !halves && matches!(second, Argument::Sink) {
            return self.calculate(row, form, outputs[0], &arguments[1..]);
        }

        let outcome = self.register(if halves { 32 } else { ty.bits });
        self.calculate(row, form, outcome, &arguments[1..3])?;
        let mut results = [outcome; 2];
        let sixteen = self.constant(16);
        results[1] = self.apply(if halves { "shr.u64" } else { "not.b64" }, 1, &[outcome, sixteen]);
        if let Some(logic) = logic {
            let predicate = self.source(&arguments[3], Type::PREDICATE)?;
            let choices = [self.constant(compute::truth(ty)), self.constant(0), predicate];
            let other = self.apply("selp.b64", 64, &choices);
            results = results.map(|result| self.apply(logic, 64, &[result, other]));
        }
        self.assign(outputs[0], results[0]);
        self.assign(outputs[1], results[1]);
        Ok(())
    }

    /// Arithmetic with a carry. As on a GPU, a subtraction carries when it does not borrow.
    pub fn carry(&mut self, mut opcode: Opcode) -> Outcome {
        let (carries_out, carries_in) = (opcode.take("cc"), opcode.name.ends_with('c'));
        let operation = &opcode.name[..3];
        let (row, form) =
            find(&Opcode { name: operation.replace("mad", "mul").as_str(), ..opcode })?;
        let ty = Type::unsigned(form.ty.bits);
        if ty.bits < 32 || row.operands != "ttt" || form.sat || form.ty.is_float() {
            return Err(Problem::Unsupported);
        }
        let count = if operation == "mad" { 4 } else { 3 };
        let arguments = self.between(count, count)?;
        let mut b = self.source(&arguments[count - 1], ty)?;
        let mut a = self.source(&arguments[1], ty)?;
        if operation == "mad" {
            a = self.register(ty.bits);
            self.calculate(row, form, a, &arguments[1..3])?;
        } else if operation == "sub" {
            b = self.apply("not.b64", ty.bits, &[b]);
        }
        let carry =
            if carries_in { self.carry } else { self.constant((operation == "sub").into()) };
        let sum =
            self.derive(ty, &[a, b, carry], |_, [a, b, c, _]| a.wrapping_add(b).wrapping_add(c));
        if carries_out {
            let wrapped =
                |_: &Form, [sum, a, c, _]: [u64; 4]| (sum < a || sum == a && c == 1).into();
            let carried = self.derive(Type::PREDICATE, &[sum, a, carry], wrapped);
            self.assign(self.carry, carried);
        }
        let output = self.destination(&arguments[0], ty)?;
        self.assign(output, sum);
        Ok(())
    }

    /// `lop3` with a predicate.
    pub fn look_up_and_test(&mut self, mut opcode: Opcode) -> Outcome {
        let logic = opcode.take_one(&[("and", "and.pred"), ("or", "or.pred")]);
        let (logic, (row, form)) = (logic.ok_or(Problem::Unsupported)?, find(&opcode)?);
        let arguments: [_; 6] = self.exactly()?;
        let [value, predicate] = arguments[0].sides();
        let value = self.destination(value, form.ty)?;
        self.calculate(row, form, value, &arguments[1..5])?;
        let (zero, other) = (self.constant(0), self.source(&arguments[5], Type::PREDICATE)?);
        let set = self.apply("setp.ne.b32", 1, &[value, zero]);
        let output = self.destination(predicate, Type::PREDICATE)?;
        self.step(logic, output, &[set, other]);
        Ok(())
    }
}
